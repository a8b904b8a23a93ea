/* Mono and stereo Opus in Ogg (RFC 7845) or WebM. This file finds the packets, and libopus decodes them.
 *
 * A first pass adds up the packets' lengths, which gives the exact length, and checks the container. Whatever is
 * damaged, has a gap or has further tracks is declined, and FFmpeg reads it. Times here are in samples at 48 kHz. */
#include <math.h>
#include <stdlib.h>

#include "cursor.h"

enum { OPUS_RATE = 48000, MAX_PACKET_SAMPLES = 5760, MAX_PACKET_BYTES = 61440, OPUS_HEAD_BYTES = 19 };
enum { LEAST_GAP = OPUS_RATE / 20, RESTART = OPUS_RATE }; /* As in ffmpeg.py */
enum { DECLINED = -1, ENDED = 0 };                        /* In place of a packet's size */

/* How far a pass through the packets has come. */
typedef struct {
    int64_t samples; /* Of the packets so far */
    int64_t padding; /* The samples at the end that the encoder added */
    bool has_origin;
    double origin; /* The timestamp of the first packet */

    int packets, part, byte; /* Ogg: how many have been read, and where the next one lies in the page */
    double latest_lag;       /* Ogg: how far the latest page's timestamp was ahead of `samples` */

    int tracks;              /* WebM */
    int64_t settings_end;    /* WebM: up to this byte, unknown elements are settings that do not matter here */
    double tick, cluster;    /* WebM: the unit of timestamps, and that of the current cluster in this unit */
} Pass;

struct Opus {
    const Libopus *library;
    void *decoder;
    bool is_ogg;
    int channels, rate;
    float gain;
    int64_t skip;    /* The decoded samples that have yet to be dropped, as the encoder's delay */
    int next, count; /* Of `decoded`, in samples at `rate` */
    Pass pass;
    uint8_t head[OPUS_HEAD_BYTES], packet[MAX_PACKET_BYTES];
    float decoded[2 * MAX_PACKET_SAMPLES];
    OggPage page;
    Cursor cursor;
};

/* Whether a timestamp says, give or take its wavering, that the packets so far end there. */
static bool is_on_time(Pass *pass, double time) {
    if (!pass->has_origin) pass->origin = time - pass->samples, pass->has_origin = true;
    double lag = time - pass->origin - pass->samples;
    return -RESTART < lag && lag < LEAST_GAP;
}

static int counted_packet(Opus *opus, int size) {
    int samples = size ? opus->library->packet_samples(opus->packet, size, OPUS_RATE) : 0;
    opus->pass.samples += samples;
    return samples > 0 ? size : DECLINED;
}

/* The last page states an early time, to cut off the padding. */
static bool finish_ogg_page(Pass *pass, const OggPage *page) {
    if (pass->packets <= 2 || page->granule == -1) return true;
    double lag = (double)page->granule - pass->samples;
    if (page->is_last) pass->padding = fmin(fmax(pass->latest_lag - lag, 0), RESTART);
    pass->latest_lag = lag;
    return is_on_time(pass, page->granule) && pass->padding < RESTART;
}

/* The first packet is the header. The second has the tags, and may be of any size. */
static int next_ogg_packet(Opus *opus) {
    Pass *pass = &opus->pass;
    OggPage *page = &opus->page;
    for (int size = 0;;) {
        while (pass->part == page->parts) {
            if (!finish_ogg_page(pass, page)) return DECLINED;
            if (page->is_last) return size ? DECLINED : ENDED;
            if (!read_ogg_page(&opus->cursor, page)) return DECLINED;
            pass->part = pass->byte = 0;
        }
        int part = page->part_sizes[pass->part++];
        if (size + part > MAX_PACKET_BYTES) return DECLINED;
        if (pass->packets != 1) memcpy(opus->packet + size, page->body + pass->byte, part), size += part;
        pass->byte += part;
        if (part == 255) continue;
        if (++pass->packets > 2) return counted_packet(opus, size);
        if (size >= OPUS_HEAD_BYTES) memcpy(opus->head, opus->packet, OPUS_HEAD_BYTES);
        size = 0;
    }
}

enum { /* The names of Matroska's elements (RFC 9559) */
    EBML = 0x1A45DFA3, SEGMENT = 0x18538067, INFO = 0x1549A966, TRACKS = 0x1654AE6B, CLUSTER = 0x1F43B675,
    SEEK_HEAD = 0x114D9B74, CUES = 0x1C53BB6B, TAGS = 0x1254C367, CHAPTERS = 0x1043A770, VOID = 0xEC, CRC_32 = 0xBF,
    TIMESTAMP_SCALE = 0x2AD7B1, TRACK = 0xAE, CODEC_PRIVATE = 0x63A2, CONTENT_ENCODINGS = 0x6D80,
    TIMESTAMP = 0xE7, SIMPLE_BLOCK = 0xA3, BLOCK_GROUP = 0xA0, BLOCK = 0xA1, DISCARD_PADDING = 0x75A2,
};
enum { BLOCK_HEADER_BYTES = 4, LACING = 6 };

/* A number whose zeros before the first 1 count its further bytes. Returns its width, or 0 if it is malformed. */
static int read_coded(Cursor *cursor, uint64_t *number) {
    uint8_t bytes[8];
    if (!read_all(cursor, bytes, 1) || !bytes[0]) return 0;
    int width = leading_zeros(bytes[0]) - 23;
    return read_all(cursor, bytes + 1, width - 1) ? *number = big_number(bytes, width), width : 0;
}

/* An element's body as a number, or -1. */
static double read_number(Cursor *cursor, int64_t size) {
    uint8_t bytes[8];
    if (size > 8 || !read_all(cursor, bytes, size)) return -1;
    return size ? big_number(bytes, size) : 0;
}

/* A block starts with its track, its time within the cluster, and flags. */
static int read_block(Opus *opus, int64_t size) {
    Pass *pass = &opus->pass;
    uint8_t header[BLOCK_HEADER_BYTES];
    size -= sizeof header;
    if (size < 0 || size > MAX_PACKET_BYTES || pass->padding || !read_all(&opus->cursor, header, sizeof header))
        return DECLINED;
    double time = (pass->cluster + (int16_t)big_number(header + 1, 2)) * pass->tick;
    if (header[0] < 128 || header[3] & LACING || !is_on_time(pass, time)) return DECLINED;
    return read_all(&opus->cursor, opus->packet, size) ? counted_packet(opus, size) : DECLINED;
}

/* Goes through the elements in the order of the file, and into those that hold something needed. */
static int next_webm_packet(Opus *opus) {
    Pass *pass = &opus->pass;
    Cursor *cursor = &opus->cursor;
    while (cursor->position < cursor->stored.length) {
        uint64_t name, size;
        int64_t start = cursor->position;
        int width = read_coded(cursor, &name) ? read_coded(cursor, &size) : 0;
        if (!width) return DECLINED;
        uint64_t unknown = (1ull << 7 * width) - 1; /* A live recorder states this size. */
        if ((size &= unknown) == unknown && (name == SEGMENT || name == CLUSTER)) continue;
        int64_t end = cursor->position + size;
        if (end > cursor->stored.length) return DECLINED;
        switch (name) {
        case SEGMENT: case TRACKS: case CLUSTER: continue;
        case TRACK: case INFO: case BLOCK_GROUP:
            if (name == TRACK && pass->tracks++) return DECLINED;
            pass->settings_end = end;
            continue;
        case SIMPLE_BLOCK: case BLOCK: return read_block(opus, size);
        case TIMESTAMP_SCALE: pass->tick = read_number(cursor, size) * 1e-9 * OPUS_RATE; break;
        case TIMESTAMP: pass->cluster = read_number(cursor, size); break;
        case DISCARD_PADDING:
            pass->padding = fmin(read_number(cursor, size) * 1e-9 * OPUS_RATE + 0.5, RESTART);
            if (pass->padding > MAX_PACKET_SAMPLES) return DECLINED;
            break;
        case CODEC_PRIVATE:
            if (size < OPUS_HEAD_BYTES || !read_all(cursor, opus->head, OPUS_HEAD_BYTES)) return DECLINED;
            if (memcmp(opus->head, "OpusHead", 8)) return DECLINED;
            break;
        case SEEK_HEAD: case CUES: case TAGS: case CHAPTERS: case VOID: case CRC_32: break;
        default:
            if (name == EBML ? start > 0 : end > pass->settings_end || name == CONTENT_ENCODINGS) return DECLINED;
        }
        cursor->position = end;
    }
    return ENDED;
}

/* Puts it into `opus->packet`, and returns its size. */
static int next_packet(Opus *opus) { return opus->is_ogg ? next_ogg_packet(opus) : next_webm_packet(opus); }

static void start_pass(Opus *opus) {
    opus->pass = (Pass){.tick = 1e-3 * OPUS_RATE};
    opus->cursor.position = opus->page.count = opus->page.parts = 0, opus->page.is_last = false;
}

bool looks_like_opus(const Recording *recording) {
    const uint8_t *head = recording->head;
    if (!memcmp(head, "OggS", 4)) return !memcmp(head + PAGE_HEADER_BYTES + 1, "OpusHead", 8);
    return big_number(head, 4) == EBML;
}

/* libopus decodes at five rates. Any other that a header states, such as 44100, gets the next above it. */
static int decoding_rate(int64_t stated) {
    if (!stated || stated > 24000) return OPUS_RATE;
    return stated > 16000 ? 24000 : stated > 12000 ? 16000 : stated > 8000 ? 12000 : 8000;
}

bool open_opus(Recording *recording, const Libopus *library) {
    Opus *opus = recording->opus = library->create ? malloc(sizeof *opus) : NULL;
    if (!opus) return false;
    opus->library = library, opus->decoder = NULL, opus->is_ogg = recording->head[0] == 'O';
    opus->next = opus->count = 0;
    uint8_t *head = memset(opus->head, 0, OPUS_HEAD_BYTES);
    start_cursor(&opus->cursor, recording->stored), start_pass(opus);
    int size;
    while ((size = next_packet(opus)) > 0 && !memcmp(head, "OpusHead", 8)) {}

    /* After its mark, the header has a version, the channels, the delay, the rate, a gain and a channel mapping. */
    if (size != ENDED || head[8] > 15 || head[9] < 1 || head[9] > 2 || head[18]) return false;
    int64_t delay = little_number(head + 10, 2), stated = little_number(head + 12, 4);
    opus->rate = opus->is_ogg ? decoding_rate(stated) : OPUS_RATE; /* Other programs give WebM at 48 kHz too. */
    opus->gain = FULL_SCALE * pow(10, (int16_t)little_number(head + 16, 2) / (20 * 256.0));
    int step = OPUS_RATE / opus->rate;
    opus->skip = delay / step, recording->length = (opus->pass.samples - opus->pass.padding - delay) / step;
    recording->channels = opus->channels = head[9], recording->rate = opus->rate, recording->depth = 32;
    start_pass(opus);
    return recording->length > 0;
}

bool read_opus(Opus *opus, int64_t count, float *restrict out) {
    const Libopus *library = opus->library;
    int channels = opus->channels, error;
    if (!opus->decoder && !(opus->decoder = library->create(opus->rate, channels, &error))) return false;
    for (int64_t some; count; count -= some, out += some * channels, opus->next += some) {
        if (opus->next == opus->count) {
            int size = next_packet(opus);
            if (size <= 0) return false;
            opus->count = library->decode(opus->decoder, opus->packet, size, opus->decoded, MAX_PACKET_SAMPLES, 0);
            if (opus->count <= 0) return false;
            opus->next = min64(opus->skip, opus->count), opus->skip -= opus->next;
        }
        some = min64(count, opus->count - opus->next);
        for (int i = 0; i < some * channels; i++) out[i] = opus->decoded[opus->next * channels + i] * opus->gain;
    }
    return true;
}

void close_opus(Opus *opus) {
    if (opus && opus->decoder) opus->library->destroy(opus->decoder);
    free(opus);
}

/* These three are for opus.py. The first gives the length, the channels and the rate, and returns an `Opus` or 0. */
KERNEL(open_opus_file, int64_t fd; int64_t bytes; const void *libopus; int64_t *format;) {
    Recording file = {{NULL, a->fd, 0, a->bytes}};
    bool is_open = fetch(&file.stored, 0, min64(a->bytes, HEAD_BYTES), file.head) && looks_like_opus(&file) &&
                   open_opus(&file, a->libopus);
    memcpy(a->format, (int64_t[]){file.length, file.channels, file.rate}, 3 * sizeof *a->format);
    return is_open ? (intptr_t)file.opus : (close_opus(file.opus), 0);
}

KERNEL(read_opus_file, int64_t opus; int64_t count; float *out;) {
    return read_opus((Opus *)a->opus, a->count, a->out);
}

KERNEL(close_opus_file, int64_t opus;) { return close_opus((Opus *)a->opus), 0; }
