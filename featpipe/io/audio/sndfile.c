/* Whole MP3 and Vorbis files, by the libsndfile that the soundfile package has loaded.
 *
 * Given a descriptor, it makes two system calls for each MP3 frame. So it is given a buffer to read from instead, and
 * its samples go straight to the batch. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>

#include "recording.h"

enum { BUFFER_BYTES = 1 << 16, PIECE_VALUES = 8192, MAX_UNREAD_BYTES = 8192 };
enum { PADDING_FRAMES = 3, PADDING_SAMPLES = 2304, SURE_MPEG_SAMPLES = 8 * 1152 };
enum { PAGE_FLAGS = 5, PAGE_SERIAL = 14, PAGE_NUMBER = 18, PAGE_CRC = 22, PAGE_HEADER = 27, LAST_PAGE = 4 }; /* Ogg's */

/* These two are as in libsndfile's interface, which has stayed the same since version 1.0. */
typedef struct {
    int64_t frames;
    int rate, channels, format, sections, seekable;
} Info;

typedef struct {
    int64_t (*length)(void *decoder);
    int64_t (*seek)(int64_t offset, int whence, void *decoder);
    int64_t (*read)(void *out, int64_t count, void *decoder);
    void *write;
    int64_t (*tell)(void *decoder);
} Callbacks;

enum { READ_MODE = 0x10, MAJOR_FORMAT = 0xFFF0000, OGG = 0x200000, MPEG = 0x230000 };

struct Decoder {
    const Libsndfile *library;
    void *file;
    Stored stored;
    bool is_ogg, failed;
    int64_t position, first, end; /* The buffer holds the bytes from `first` to `end`. */
    uint8_t buffer[BUFFER_BYTES];
};

static bool fill(Decoder *decoder, int64_t first) {
    decoder->first = first, decoder->end = min64(first + BUFFER_BYTES, decoder->stored.length);
    decoder->failed |= !fetch(&decoder->stored, first, decoder->end - first, decoder->buffer);
    return !decoder->failed;
}

static int64_t length(void *decoder) { return ((Decoder *)decoder)->stored.length; }
static int64_t tell(void *decoder) { return ((Decoder *)decoder)->position; }

static int64_t seek(int64_t offset, int whence, void *decoder) {
    uint64_t origin = whence == SEEK_CUR ? tell(decoder) : whence == SEEK_END ? length(decoder) : 0;
    int64_t position = origin + offset;
    return position < 0 ? -1 : (((Decoder *)decoder)->position = position);
}

static int64_t read_some(void *out, int64_t count, void *context) {
    Decoder *decoder = context;
    int64_t done = 0;
    for (int64_t at, size; done < count && (at = decoder->position) < length(decoder); done += size) {
        if ((at < decoder->first || at >= decoder->end) && !fill(decoder, at)) break;
        size = min64(count - done, decoder->end - at);
        memcpy((uint8_t *)out + done, decoder->buffer + (at - decoder->first), size);
        decoder->position += size;
    }
    return done;
}

static bool is_mpeg_sync(const uint8_t *at) { return at[0] == 0xFF && at[1] >= 0xE2; }

/* Whether the file is one Ogg stream (RFC 3533) with all its pages intact. libsndfile passes over damaged ones. */
static bool is_whole_ogg(Decoder *decoder, const uint8_t *first_page) {
    uint32_t table[256];
    for (int byte = 0; byte < 256; byte++) {
        table[byte] = (uint32_t)byte << 24;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] << 1 ^ (table[byte] >> 31 ? 0x04C11DB7 : 0);
    }
    uint8_t page[PAGE_HEADER + 255 + 255 * 255];
    for (uint32_t number = 0; read_some(page, PAGE_HEADER, decoder) == PAGE_HEADER; number++) {
        int64_t parts = page[PAGE_HEADER - 1], body = 0;
        if (read_some(page + PAGE_HEADER, parts, decoder) < parts) break;
        for (int i = 0; i < parts; i++) body += page[PAGE_HEADER + i];
        if (read_some(page + PAGE_HEADER + parts, body, decoder) < body) break;
        uint32_t stated = little_number(page + PAGE_CRC, 4), crc = 0;
        memset(page + PAGE_CRC, 0, 4);
        for (int i = 0; i < PAGE_HEADER + parts + body; i++) crc = crc << 8 ^ table[crc >> 24 ^ page[i]];
        if (crc != stated || little_number(page + PAGE_NUMBER, 4) != number) break;
        if (memcmp(page + PAGE_SERIAL, first_page + PAGE_SERIAL, 4)) break;
        if (page[PAGE_FLAGS] & LAST_PAGE) return decoder->position == length(decoder);
    }
    return false;
}

/* The bytes of the Layer III frame that has this header, or 0 if it is not one. */
static int64_t mp3_frame_bytes(const uint8_t *header) {
    static const int KILOBITS[2][16] = {{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
                                        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}};
    static const int RATES[4][4] = {{11025, 12000, 8000}, {0}, {22050, 24000, 16000}, {44100, 48000, 32000}};
    int version = header[1] >> 3 & 3, is_mpeg1 = version == 3;
    int kilobits = KILOBITS[is_mpeg1][header[2] >> 4], rate = RATES[version][header[2] >> 2 & 3];
    if (!is_mpeg_sync(header) || (header[1] >> 1 & 3) != 1 || !kilobits || !rate) return 0;
    return (is_mpeg1 ? 144000 : 72000) * kilobits / rate + (header[2] >> 1 & 1);
}

/* The version, the layer, the sample rate, and whether it is mono. */
static int mpeg_kind(const uint8_t *header) { return (header[1] & 30) << 4 | (header[2] & 12) | (header[3] >= 0xC0); }

/* Whether frames of one kind follow each other up to the end of the file, or up to a tag. libsndfile passes over
 * damaged ones. */
static bool has_unbroken_frames(Decoder *decoder, int64_t start) {
    uint8_t header[4];
    int kind = -1;
    for (int64_t size; decoder->position = start, read_some(header, 4, decoder) == 4; start += size) {
        if (!(size = mp3_frame_bytes(header))) return !memcmp(header, "TAG", 3) || !memcmp(header, "APET", 4);
        if (kind >= 0 && kind != mpeg_kind(header)) return false;
        kind = mpeg_kind(header);
    }
    return start == length(decoder);
}

/* Whether `count` samples are all that the file holds. The rules are those of sndfile.py, only stricter. */
static bool is_whole_mpeg(const Recording *recording, int64_t count) {
    Decoder *decoder = recording->decoder;
    uint8_t first[256], unread[MAX_UNREAD_BYTES];
    int64_t left = read_some(unread, sizeof unread, decoder), frames = 0;
    if (decoder->position < length(decoder) || !read_bytes(recording, after_id3(recording), sizeof first, first))
        return false;
    if (!has_unbroken_frames(decoder, after_id3(recording))) return false;
    for (int64_t i = 0; i + 1 < left; i++) frames += is_mpeg_sync(unread + i);
    if (memmem(first, sizeof first, "Xing", 4) || memmem(first, sizeof first, "Info", 4))
        return recording->length - count <= PADDING_SAMPLES && frames <= PADDING_FRAMES;
    return count >= 0.99 * recording->length && count >= SURE_MPEG_SAMPLES && !frames; /* The length is an estimate. */
}

bool looks_lossy(const Recording *recording) {
    uint8_t sync[2];
    if (recording->in_archive) return false;
    if (!memcmp(recording->head, "OggS", 4)) return !memcmp(recording->head + PAGE_HEADER + 1, "\1vorbis", 7);
    return read_bytes(recording, after_id3(recording), 2, sync) && is_mpeg_sync(sync);
}

bool open_lossy(Recording *recording, const Libsndfile *library) {
    static const Callbacks CALLBACKS = {length, seek, read_some, NULL, tell};
    Decoder *decoder = recording->decoder = malloc(sizeof *decoder);
    if (!decoder) return false;
    decoder->library = library, decoder->file = NULL, decoder->stored = recording->stored;
    decoder->is_ogg = recording->head[0] == 'O', decoder->failed = false;
    decoder->position = decoder->first = decoder->end = 0;
    Info info = {0};
    if (!(decoder->file = library->open_virtual(&CALLBACKS, READ_MODE, &info, decoder))) return false;
    recording->rate = info.rate, recording->channels = info.channels, recording->length = info.frames;
    recording->depth = 32;
    return (info.format & MAJOR_FORMAT) == (decoder->is_ogg ? OGG : MPEG) && info.channels > 0;
}

void close_lossy(Recording *recording) {
    Decoder *decoder = recording->decoder;
    if (decoder && decoder->file) decoder->library->close(decoder->file);
    free(decoder);
    recording->decoder = NULL;
}

bool read_lossy(const Recording *recording, Cut *cut, float *restrict out) {
    Decoder *decoder = recording->decoder;
    float piece[PIECE_VALUES];
    int channels = recording->channels;
    int64_t done = 0;
    for (int64_t count; done < cut->size; done += count) {
        count = decoder->library->read_frames(decoder->file, piece, min64(cut->size - done, PIECE_VALUES / channels));
        if (decoder->library->error(decoder->file)) return false;
        if (count <= 0) break;
        if (!channels_agree(piece, count, channels, *cut)) return false;
        for (int i = 0; i < count * channels; i++) piece[i] *= FULL_SCALE;
        for (int i = 0; i < count; i++) out[done + i] = chosen_channel(piece + i * channels, channels, cut->channel);
    }
    cut->size = done;
    if (!done || decoder->failed) return false;
    if (!decoder->is_ogg) return is_whole_mpeg(recording, done);
    decoder->position = 0;
    return done == recording->length && is_whole_ogg(decoder, recording->head);
}
