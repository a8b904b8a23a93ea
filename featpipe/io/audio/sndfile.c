/* Whole MP3 and Vorbis files, by the libsndfile that the soundfile package has loaded.
 *
 * Given a descriptor, it makes two system calls for each MP3 frame. So it is given a buffer to read from instead, and
 * its samples go straight to the batch. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>

#include "cursor.h"

enum { MAX_UNREAD_BYTES = 8192 };
enum { PADDING_FRAMES = 3, PADDING_SAMPLES = 2304, SURE_MPEG_SAMPLES = 8 * 1152 };

/* These two are as in libsndfile's interface, which has stayed the same since version 1.0. */
typedef struct {
    int64_t frames;
    int rate, channels, format, sections, seekable;
} Info;

typedef struct {
    int64_t (*length)(void *cursor);
    int64_t (*seek)(int64_t offset, int whence, void *cursor);
    int64_t (*read)(void *out, int64_t count, void *cursor);
    void *write;
    int64_t (*tell)(void *cursor);
} Callbacks;

enum { READ_MODE = 0x10, MAJOR_FORMAT = 0xFFF0000, OGG = 0x200000, MPEG = 0x230000 };

struct Sndfile {
    const Libsndfile *library;
    void *file;
    bool is_ogg;
    Cursor cursor;
};

static int64_t length(void *cursor) { return ((Cursor *)cursor)->stored.length; }
static int64_t tell(void *cursor) { return ((Cursor *)cursor)->position; }
static int64_t read_for_library(void *out, int64_t count, void *cursor) { return read_some(cursor, out, count); }

static int64_t seek(int64_t offset, int whence, void *cursor) {
    uint64_t origin = whence == SEEK_CUR ? tell(cursor) : whence == SEEK_END ? length(cursor) : 0;
    int64_t position = origin + offset;
    return position < 0 ? -1 : (((Cursor *)cursor)->position = position);
}

static bool is_mpeg_sync(const uint8_t *at) { return at[0] == 0xFF && at[1] >= 0xE2; }

/* Whether the file is one Ogg stream with all its pages intact. libsndfile passes over damaged ones. */
static bool is_whole_ogg(Cursor *cursor) {
    OggPage page;
    page.count = cursor->position = 0;
    while (read_ogg_page(cursor, &page))
        if (page.is_last) return true;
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
static bool has_unbroken_frames(Cursor *cursor, int64_t start) {
    uint8_t header[4];
    int kind = -1;
    for (int64_t size; cursor->position = start, read_all(cursor, header, 4); start += size) {
        if (!(size = mp3_frame_bytes(header))) return !memcmp(header, "TAG", 3) || !memcmp(header, "APET", 4);
        if (kind >= 0 && kind != mpeg_kind(header)) return false;
        kind = mpeg_kind(header);
    }
    return start == length(cursor);
}

/* Whether `count` samples are all that the file holds. The rules are those of sndfile.py, only stricter. */
static bool is_whole_mpeg(const Recording *recording, int64_t count) {
    Cursor *cursor = &recording->sndfile->cursor;
    uint8_t first[256], unread[MAX_UNREAD_BYTES];
    int64_t left = read_some(cursor, unread, sizeof unread), frames = 0;
    if (cursor->position < length(cursor) || !read_bytes(recording, after_id3(recording), sizeof first, first))
        return false;
    if (!has_unbroken_frames(cursor, after_id3(recording))) return false;
    for (int64_t i = 0; i + 1 < left; i++) frames += is_mpeg_sync(unread + i);
    if (memmem(first, sizeof first, "Xing", 4) || memmem(first, sizeof first, "Info", 4))
        return recording->length - count <= PADDING_SAMPLES && frames <= PADDING_FRAMES;
    return count >= 0.99 * recording->length && count >= SURE_MPEG_SAMPLES && !frames; /* The length is an estimate. */
}

bool looks_like_mp3_or_vorbis(const Recording *recording) {
    uint8_t sync[2];
    if (!memcmp(recording->head, "OggS", 4)) return !memcmp(recording->head + PAGE_HEADER_BYTES + 1, "\1vorbis", 7);
    return read_bytes(recording, after_id3(recording), 2, sync) && is_mpeg_sync(sync);
}

bool open_sndfile(Recording *recording, const Libsndfile *library) {
    static const Callbacks CALLBACKS = {length, seek, read_for_library, NULL, tell};
    Sndfile *sndfile = recording->sndfile = malloc(sizeof *sndfile);
    if (!sndfile) return false;
    sndfile->library = library, sndfile->is_ogg = recording->head[0] == 'O';
    start_cursor(&sndfile->cursor, recording->stored);
    Info info = {0};
    if (!(sndfile->file = library->open_virtual(&CALLBACKS, READ_MODE, &info, &sndfile->cursor))) return false;
    recording->rate = info.rate, recording->channels = info.channels, recording->length = info.frames;
    recording->depth = 32;
    return (info.format & MAJOR_FORMAT) == (sndfile->is_ogg ? OGG : MPEG) && info.channels > 0;
}

void close_sndfile(Sndfile *sndfile) {
    if (sndfile && sndfile->file) sndfile->library->close(sndfile->file);
    free(sndfile);
}

bool read_sndfile(const Recording *recording, Cut *cut, float *restrict out) {
    Sndfile *sndfile = recording->sndfile;
    float piece[PIECE_VALUES];
    int channels = recording->channels;
    int64_t done = 0;
    for (int64_t count; done < cut->size; done += count) {
        count = sndfile->library->read_frames(sndfile->file, piece, min64(cut->size - done, PIECE_VALUES / channels));
        if (sndfile->library->error(sndfile->file)) return false;
        if (count <= 0) break;
        for (int i = 0; i < count * channels; i++) piece[i] *= FULL_SCALE;
        take_channel(piece, count, channels, cut, out + done);
    }
    cut->size = done;
    if (!done || sndfile->cursor.failed) return false;
    if (sndfile->is_ogg) return done == recording->length && is_whole_ogg(&sndfile->cursor);
    return is_whole_mpeg(recording, done);
}
