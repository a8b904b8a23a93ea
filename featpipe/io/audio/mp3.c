/* Finds the frames of an MP3 file, and decodes them on this processor or stages them for a GPU.
 *
 * Nothing in a frame says what its time is, so a first pass goes through all the headers. It gives the exact length,
 * leaves marks to seek to, and checks all that can be checked. So a file is declined whole, or else any part of it can
 * be read, and always has the same samples. Lengths and times are those of mpg123. */
#include <stdatomic.h>
#include <stddef.h>

#include "../../native/simd.h"
#include "cursor.h"

#define THREAD 0
#define THREADS 1
#define SYNC() (void)0

INLINE vfloat splat_at(const float *table, int k) { return splat(table[k]); }

INLINE uint64_t bits_at(const uint8_t *bytes, uint32_t position) {
    return big_number(bytes + position / 8, 8) << position % 8;
}

#include "mp3_frame.h"
#include "mp3_synthesis.h"

enum { MAX_FRAME_BYTES = 1441, MAX_MAIN_START = 38, MAX_REACH = 511, ID3V1_BYTES = 128, APE_HEADER_BYTES = 32 };
enum { DECODER_DELAY = 529, DECLINED = -1, SILENT = 0 }; /* The last two stand in place of a frame's bytes. */
enum { MAX_MARKS = 512, LEAST_MARK_BYTES = 8192 };       /* So many bytes of any frames hold MAX_REACH of main data. */
enum { MAX_LEADING_ZEROS = 1 << 16 };
enum { LEAST_SHARED_BYTES = 1 << 19 };                   /* A smaller file is quick to go through again. */

/* What the first pass finds. mp3.py keeps it as an array. */
typedef struct {
    int64_t length, channels, rate;
    int64_t kind, frame_samples, delay, mark_count; /* `delay` is the number of decoded samples before the first. */
    Mark marks[MAX_MARKS];
} Index;

struct Mp3 {
    Synthesis channels[2];
    const Mp3Tables *tables;
    Index index;
    int64_t sample, wanted; /* Counting the delay: where the next frame starts, and the next sample to give */
    int end, unused;        /* The bytes of `frame`, and how many at their end are left for later frames */
    int waiting;            /* The granules of `spectra` that have yet to be synthesized */
    bool is_fed;            /* Whether any frame has had all its main data yet */
    uint8_t frame[MAX_MAIN_START + MAX_REACH + MAX_FRAME_BYTES + READ_AHEAD];
    Spectrum spectra[2];
    Cursor cursor;
};

static const int RATES[] = {44100, 48000, 32000, 22050, 24000, 16000, 11025, 12000, 8000};

static bool is_layer3_sync(const uint8_t *head) { return head[0] == 0xFF && (head[1] & 0xE6) == 0xE2; }

/* The version, the layer, the sample rate, and whether it is mono. */
static int kind_of(const uint8_t *head) { return (head[1] & 30) << 4 | (head[2] & 12) | (head[3] >= 0xC0); }

/* 0 unless this is the header of Layer III, with a bit rate that it states. */
static int frame_bytes(const uint8_t *head, Mp3Header header) {
    static const int KILOBITS[2][16] = {{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
                                        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}};
    int kilobits = KILOBITS[header.is_mpeg1][head[2] >> 4];
    if (!is_layer3_sync(head) || (head[1] & 24) == 8 || (head[2] & 12) == 12 || !kilobits) return 0;
    return header.granules * 72000 * kilobits / RATES[header.rate_index] + (head[2] >> 1 & 1);
}

/* The bytes of main data that a frame's side information asks for. Decoders disagree on what is declined here. */
static int main_bytes(Reader side, Mp3Header header) {
    int bits = 0, shape = LONG;
    for (int i = 0; i < header.granules * header.channels; i++) {
        Block block = read_block_info(&side, header);
        bool is_joined = i % 2 && (header.is_mid_side || header.is_intensity);
        if (block.pairs > LINES / 2 || (block.is_switched && block.block_type == NORMAL_BLOCK)) return DECLINED;
        if (is_joined && block.shape != shape) return DECLINED;
        if (block.is_mixed && RATES[header.rate_index] < 16000) return DECLINED;
        bits += block.bits, shape = block.shape;
    }
    return (bits + 7) / 8;
}

/* Passes the next frame. With `gathers`, it is put into `mp3->frame`, together with the main data that earlier frames
 * hold for it. Returns how many bytes of that matter. The first frames of a file that was cut from another lack those
 * earlier ones, and are silent. So is the time before the first frame. */
static int next_frame(Mp3 *mp3, bool gathers) {
    if ((mp3->sample += mp3->index.frame_samples) <= 0) return SILENT;
    Cursor *cursor = &mp3->cursor;
    uint8_t head[MAX_MAIN_START + READ_AHEAD] = {0};
    int64_t start = cursor->position;
    if (!read_some(cursor, head, MAX_MAIN_START) || cursor->failed) return DECLINED;
    Reader side = {head, 0};
    Mp3Header header = read_mp3_header(&side);
    int size = frame_bytes(head, header), own = size - header.main_start;
    if (own < 0 || kind_of(head) != mp3->index.kind || size > cursor->stored.length - start) return DECLINED;
    bool is_fed = header.reach <= mp3->unused;
    int kept = min64(header.reach, mp3->unused), used = main_bytes(side, header);
    if (used == DECLINED || used > header.reach + own || is_fed < mp3->is_fed) return DECLINED;
    if (gathers) {
        memmove(mp3->frame + header.main_start, mp3->frame + mp3->end - kept, kept);
        memcpy(mp3->frame, head, header.main_start);
        cursor->position = start + header.main_start, mp3->end = header.main_start + kept + own;
        if (!read_all(cursor, mp3->frame + header.main_start + kept, own)) return DECLINED;
    }
    cursor->position = start + size, mp3->is_fed = is_fed, mp3->unused = kept + own - (is_fed ? used : 0);
    return is_fed ? header.main_start + used : SILENT;
}

static void go_to(Mp3 *mp3, Mark mark) {
    mp3->cursor.position = mark.byte, mp3->sample = mark.sample;
    mp3->end = mp3->unused = mp3->waiting = mp3->is_fed = 0;
}

/* Whether nothing follows `byte` but an APE tag, an ID3v1 tag or both. */
static bool has_only_tags(const Stored *stored, int64_t byte) {
    uint8_t tag[APE_HEADER_BYTES];
    if (fetch(stored, byte, sizeof tag, tag) && !memcmp(tag, "APETAGEX", 8))
        byte += sizeof tag + little_number(tag + 12, 4);
    if (stored->length - byte != ID3V1_BYTES) return byte == stored->length;
    return fetch(stored, byte, 3, tag) && !memcmp(tag, "TAG", 3);
}

/* A first frame may hold no audio, but a Xing header that counts the others. Its flags say which further fields it has.
 * Then comes the encoder's name, if it states the samples that it has added at the two ends. Returns that count of
 * frames, which is 0 if it is missing, or -1 if there is no such header. */
static int64_t read_xing(const uint8_t *frame, int size, Mp3Header header, int64_t *delay, int64_t *padding) {
    static const uint8_t ZEROS[MAX_MAIN_START];
    const uint8_t *at = frame + 4 + header.main_start - header.side_start;
    if (!memcmp(frame + 36, "VBRI", 4)) return 0; /* Fraunhofer's header, which is rare, and left to Python */
    if ((memcmp(at, "Xing", 4) && memcmp(at, "Info", 4)) || memcmp(frame + 6, ZEROS, at - frame - 6)) return -1;
    int flags = at[7];
    const uint8_t *name = at + 12 + (flags & 2 ? 4 : 0) + (flags & 4 ? 100 : 0) + (flags & 8 ? 4 : 0);
    int added = name + 24 <= frame + size && *name ? big_number(name + 21, 3) : 0;
    *delay = (added >> 12) + DECODER_DELAY, *padding = max64(0, (added & 4095) - DECODER_DELAY);
    return flags & 1 ? big_number(at + 8, 4) : 0;
}

static bool make_index(Mp3 *mp3, int64_t start) {
    Index *index = &mp3->index;
    const Stored *stored = &mp3->cursor.stored;
    uint8_t first[256] = {0};
    mp3->cursor.position = start, read_some(&mp3->cursor, first, sizeof first);
    Mp3Header header = read_mp3_header(&(Reader){first, 0});
    int size = frame_bytes(first, header);
    if (!size) return false;
    *index = (Index){0, header.channels, RATES[header.rate_index], kind_of(first), header.granules * LINES};
    int64_t padding = 0, stated = read_xing(first, size, header, &index->delay, &padding);
    int64_t spacing = max64(LEAST_MARK_BYTES, stored->length / (MAX_MARKS - 1) + 1);
    Mark mark = {stated < 0 ? start : start + size, 0};
    go_to(mp3, mark);
    for (int64_t due = 0; next_frame(mp3, false) != DECLINED; mark = (Mark){mp3->cursor.position, mp3->sample})
        if (mark.byte >= due) index->marks[index->mark_count++] = mark, due = mark.byte + spacing;
    int64_t frames = mark.sample / index->frame_samples;
    index->length = mark.sample - padding - index->delay;
    return index->length > 0 && (stated < 0 ? frames > 1 : frames == stated) && has_only_tags(stored, mark.byte);
}

#ifdef __APPLE__
#define st_ctim st_ctimespec
#endif

/* Every batch of a long file's segments would go through all of it again. So the threads share the latest indexes.
 * One that finds a slot busy does without it, and never waits. */
static bool find_index(Mp3 *mp3, int64_t start) {
    static struct { atomic_flag is_busy; int64_t identity[6]; Index index; } slots[251];
    const Stored *stored = &mp3->cursor.stored;
    struct stat file;
    if (stored->memory || fstat(stored->fd, &file)) return make_index(mp3, start);
    int64_t identity[] = {file.st_dev,  file.st_ino,   file.st_ctim.tv_sec, file.st_ctim.tv_nsec,
                          stored->start, stored->length};
    __auto_type slot = slots + (file.st_ino + stored->start) % (sizeof slots / sizeof *slots);
    bool is_known = false;
    if (!atomic_flag_test_and_set(&slot->is_busy)) {
        if ((is_known = !memcmp(slot->identity, identity, sizeof identity))) mp3->index = slot->index;
        atomic_flag_clear(&slot->is_busy);
    }
    if (is_known || !make_index(mp3, start)) return is_known;
    if (!atomic_flag_test_and_set(&slot->is_busy)) {
        memcpy(slot->identity, identity, sizeof identity), slot->index = mp3->index;
        atomic_flag_clear(&slot->is_busy);
    }
    return true;
}

static Mp3 *new_mp3(Stored stored, const void *tables) {
    Mp3 *mp3 = aligned_alloc(_Alignof(Mp3), sizeof *mp3);
    if (mp3) memset(mp3, 0, offsetof(Mp3, cursor)), mp3->tables = tables, start_cursor(&mp3->cursor, stored);
    return mp3;
}

/* Where the first frame should be. Some programs pad an ID3v2 tag with zeros that its size does not count. */
static int64_t first_frame(const Recording *recording) {
    uint8_t bytes[64];
    int64_t at = after_id3(recording), end = at + MAX_LEADING_ZEROS;
    for (; at < end && read_bytes(recording, at, sizeof bytes, bytes); at += sizeof bytes)
        for (size_t i = 0; i < sizeof bytes; i++)
            if (bytes[i]) return at + i;
    return at;
}

bool looks_like_mp3(const Recording *recording) {
    uint8_t sync[2];
    return read_bytes(recording, first_frame(recording), 2, sync) && is_layer3_sync(sync);
}

bool open_mp3(Recording *recording, const void *tables, bool is_for_segments) {
    Mp3 *mp3 = recording->mp3 = new_mp3(recording->stored, tables);
    bool is_shared = is_for_segments && recording->stored.length > LEAST_SHARED_BYTES;
    if (!mp3 || !(is_shared ? find_index : make_index)(mp3, first_frame(recording))) return false;
    recording->length = mp3->index.length, recording->channels = mp3->index.channels;
    recording->rate = mp3->index.rate, recording->depth = 32;
    return true;
}

/* It goes to the frame that has the first of the granules which lead up to `first`. */
bool seek_mp3(Mp3 *mp3, int64_t first) {
    const Index *index = &mp3->index;
    mp3->wanted = first + index->delay;
    int64_t sample = (mp3->wanted / index->frame_samples) * index->frame_samples - LEAD_GRANULES * LINES, mark = 0;
    while (mark + 2 < index->mark_count && index->marks[mark + 2].sample <= sample) mark++;
    go_to(mp3, (Mark){index->marks[mark].byte, min64(index->marks[mark].sample, sample)});
    while (mp3->sample < sample)
        if (next_frame(mp3, true) == DECLINED) return false;
    return true;
}

bool stage_mp3(Mp3 *mp3, Cut cut, int64_t out, int place, Staging *staging) {
    const Index *index = &mp3->index;
    int64_t size = index->frame_samples, about_bytes = (double)mp3->cursor.stored.length * cut.size / index->length;
    if (!has_room(staging, about_bytes, cut.size / size) || !seek_mp3(mp3, cut.first)) return false;
    for (int64_t at; (at = mp3->sample - mp3->wanted) < cut.size;) {
        int bytes = next_frame(mp3, true);
        if (bytes == DECLINED || !has_room(staging, bytes + READ_AHEAD, 1)) return false;
        staging->frames++;
        *staged_frames(staging) = (Frame){
            .start = staging->used, .out = out + at, .bytes = bytes, .size = size, .from = max64(0, -at),
            .to = min64(size, cut.size - at), .place = place, .channels = index->channels,
            .wanted = cut.must_be_equal ? COMPARED : cut.channel};
        memcpy(staging->bytes + staging->used, mp3->frame, bytes), staging->used += bytes;
    }
    staging->used += READ_AHEAD;
    return true;
}

bool read_mp3(Mp3 *mp3, int64_t count, float *restrict out) {
    const int channels = mp3->index.channels, granules = mp3->index.frame_samples / LINES;
    for (int64_t some; count; count -= some, out += some * channels, mp3->wanted += some) {
        while (mp3->sample - mp3->waiting * LINES <= mp3->wanted) {
            if (!mp3->waiting) {
                int bytes = next_frame(mp3, true);
                if (bytes == DECLINED) return false;
                unpack_frame(mp3->tables, bytes == SILENT ? NULL : mp3->frame, mp3->waiting = granules, mp3->spectra);
            }
            const Spectrum *spectrum = mp3->spectra + granules - mp3->waiting--;
            for (int channel = 0; channel < channels; channel++)
                synthesize(mp3->tables, spectrum, channel, mp3->channels + channel);
        }
        const float *left = mp3->channels[0].samples + mp3->wanted % LINES;
        const float *right = mp3->channels[1].samples + mp3->wanted % LINES;
        some = min64(count, LINES - mp3->wanted % LINES);
        if (channels == 1) memcpy(out, left, some * sizeof *out);
        else for (int i = 0; i < some; i++) out[2 * i] = left[i], out[2 * i + 1] = right[i];
    }
    return true;
}

/* These two are for mp3.py, and return 0 on failure. */
KERNEL(index_mp3_file, int64_t fd; int64_t bytes; void *index;) {
    Recording file = {{NULL, a->fd, 0, a->bytes}};
    bool is_open = fetch(&file.stored, 0, min64(a->bytes, HEAD_BYTES), file.head) && looks_like_mp3(&file) &&
                   open_mp3(&file, NULL, false);
    if (is_open) memcpy(a->index, &file.mp3->index, sizeof(Index));
    return free(file.mp3), is_open;
}

KERNEL(read_mp3_file, int64_t fd; int64_t bytes; const void *index; const void *tables; int64_t first; int64_t count;
       float *out;) {
    Mp3 *mp3 = new_mp3((Stored){NULL, a->fd, 0, a->bytes}, a->tables);
    if (!mp3) return KERNEL_NO_MEMORY;
    memcpy(&mp3->index, a->index, sizeof(Index));
    bool is_read = seek_mp3(mp3, a->first) && read_mp3(mp3, a->count, a->out);
    return free(mp3), is_read;
}
