/* Finds the frames of a FLAC stream (RFC 9639) without decoding them, so that they can be decoded side by side.
 *
 * A frame does not state its length. It ends where a header follows that has the stream's format, the right CRC-8 and
 * the next number, provided that the bytes up to there have the right CRC-16. The search and the CRC run at many times
 * the speed of reading, on bytes that reading has just left in the cache. */
#include <stdlib.h>

#include "../../native/simd.h"
#include "recording.h"

enum { STREAMINFO_BYTES = 34, MAX_METADATA_BLOCKS = 1024, MAX_HEADER_BYTES = 16, CRC_BYTES = 2, ID3V1_BYTES = 128 };
enum { MAX_FALSE_HEADERS = 64, MAX_PROBES = 64, ORDER_PROBES = 8, MAX_READ_BYTES = 1 << 19 };

typedef struct {
    Mark mark;
    int bytes, size, coding; /* Its own bytes, and its frame's samples. A size of 0 is the stream's end. */
} Header;

/* The stream's bytes from `first` to `end`, in the free part of the staging memory. More are read when needed. */
typedef struct {
    const Recording *flac;
    Staging *staging;
    int64_t first, end;
    int64_t expected_end; /* Up to here, reads are large. */
} Window;

static const uint8_t *bytes_at(const Window *window, int64_t byte) {
    return window->staging->bytes + window->staging->used + (byte - window->first);
}

/* Of a frame whose samples are stored as they are. Encoders do that rather than write a larger one. */
static int64_t plain_frame_bytes(const Recording *flac) {
    return (int64_t)flac->channels * (flac->block_size * (flac->depth + 1) / 8 + 8) + MAX_HEADER_BYTES + CRC_BYTES;
}

/* Makes the window reach `end`, or the end of the stream. */
static bool extend(Window *window, int64_t end) {
    const Recording *flac = window->flac;
    if (min64(end, flac->stored.length) <= window->end) return true;
    int64_t ahead = max64(plain_frame_bytes(flac), min64(window->expected_end - window->end, MAX_READ_BYTES));
    end = min64(max64(end, window->end + ahead), flac->stored.length);
    if (!has_room(window->staging, end - window->first, 1)) {
        window->staging->needed += max64(0, min64(window->expected_end, flac->stored.length) - end);
        return false;
    }
    if (!read_bytes(flac, window->end, end - window->end, (uint8_t *)bytes_at(window, window->end))) return false;
    window->end = end;
    return true;
}

static int crc8(const uint8_t *bytes, int count) {
    unsigned crc = 0;
    for (int i = 0; i < count; i++) {
        /* Modulo the polynomial, x^8 is x^2 + x + 1. The product overflows by two bits, which are folded likewise. */
        unsigned byte = crc ^ bytes[i], product = byte << 2 ^ byte << 1 ^ byte, over = product >> 8;
        crc = (product ^ over << 2 ^ over << 1 ^ over) & 255;
    }
    return crc;
}

/* Appends 64 bits to a remainder modulo x^15 + x + 1, by which x^64 is x^8 + x^4. */
INLINE uint64_t appended(uint64_t remainder, uint64_t word) {
    uint64_t over = remainder >> 56 ^ remainder >> 60;
    return (remainder ^ over) << 8 ^ (remainder ^ over) << 4 ^ word;
}

/* Whether bytes that end with their CRC-16 are a multiple of its polynomial, (x + 1)(x^15 + x + 1).
 *
 * The first factor asks for even parity. Squaring the second seven times gives y^15 + y + 1, where y = x^128 is a shift
 * by one 16-byte word. So 15 such words hold a remainder, and taking in 15 more needs only exclusive ors. */
static bool has_right_crc16(const uint8_t *bytes, int64_t count) {
    typedef uint64_t Word __attribute__((vector_size(16)));
    Word words[15] = {0}, parities = {0};
    for (; count >= (int64_t)sizeof words; bytes += sizeof words, count -= sizeof words) {
        Word top = words[0], next;
        UNROLLED for (int i = 0; i < 15; i++) {
            memcpy(&next, bytes + i * sizeof next, sizeof next);
            words[i] ^= next ^ (i < 14 ? words[i + 1] : top);
            parities ^= next;
        }
        words[13] ^= top;
    }
    uint64_t remainder = 0, parity = parities[0] ^ parities[1];
    UNROLLED for (int i = 0; i < 15; i++)
        remainder = appended(appended(remainder, __builtin_bswap64(words[i][0])), __builtin_bswap64(words[i][1]));
    for (; count > 0; bytes += 8, count -= 8) { /* Zeros at the end change nothing. */
        uint64_t word = count >= 8 ? little_number(bytes, 8) : little_number(bytes, count);
        remainder = appended(remainder, __builtin_bswap64(word)), parity ^= word;
    }
    for (uint64_t over; (over = remainder >> 15);) remainder = (remainder & 0x7FFF) ^ over << 1 ^ over;
    return IS_FUZZING || (!remainder && !__builtin_parityll(parity));
}

INLINE bool is_sync(const uint8_t *at) { return at[0] == 0xFF && (at[1] | 1) == 0xF9; }

/* The first sync code that starts in these bytes, or `count`. One more byte is read. */
static int64_t find_sync(const uint8_t *bytes, int64_t count) {
    typedef uint8_t vbyte __attribute__((vector_size(sizeof(vint))));
    int64_t at = 0;
    for (vbyte first, second; at + (int64_t)sizeof first <= count; at += sizeof first) {
        memcpy(&first, bytes + at, sizeof first), memcpy(&second, bytes + at + 1, sizeof second);
        if (any_lane((vint)((first & ((second ^ 6) | 1)) == 0xFF) != 0)) break;
    }
    while (at < count && !is_sync(bytes + at)) at++;
    return at;
}

/* A frame's or a sample's number, coded as UTF-8 codes a character. Moves `at` past it; -1 if it is malformed. */
static int64_t coded_number(const uint8_t **at) {
    int first = *(*at)++, ones = leading_zeros(~((uint32_t)first << 24));
    if (ones == 1 || ones == 8) return -1;
    int64_t number = first & 0x7F >> ones;
    for (int i = 1; i < ones; i++) {
        if (**at >> 6 != 2) return -1;
        number = number << 6 | (*(*at)++ & 63);
    }
    return number;
}

/* Whether `bytes`, which lie at `byte`, are a header with the stream's format. */
static bool parse_header(const Recording *flac, const uint8_t bytes[MAX_HEADER_BYTES], int64_t byte, Header *header) {
    static const int RATES[] = {0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000};
    static const int DEPTHS[] = {0, 8, 12, -1, 16, 20, 24, 32};
    int size_code = bytes[2] >> 4, rate_code = bytes[2] & 15;
    int channel_code = bytes[3] >> 4, depth_code = bytes[3] >> 1 & 7;
    if (!is_sync(bytes) || !size_code || rate_code == 15 || channel_code > 10 || bytes[3] & 1) return false;

    const uint8_t *at = bytes + 4;
    int64_t number = coded_number(&at), rate = rate_code < 12 ? RATES[rate_code] : 0;
    int size = size_code == 1 ? 192 : size_code < 6 ? 144 << size_code : 1 << size_code;
    if (size_code == 6) size = *at++ + 1;
    if (size_code == 7) size = big_number(at, 2) + 1, at += 2;
    if (rate_code == 12) rate = *at++ * 1000;
    if (rate_code > 12) rate = big_number(at, 2) * (rate_code == 14 ? 10 : 1), at += 2;
    bool counts_samples = bytes[1] & 1;
    int64_t sample = (counts_samples ? number : number * flac->block_size) - flac->origin;
    *header = (Header){{byte, sample}, at + 1 - bytes, size,
                       channel_code < 8 ? INDEPENDENT : LEFT_SIDE + channel_code - 8};
    return number >= 0 && size <= flac->block_size && (channel_code < 8 ? channel_code + 1 : 2) == flac->channels &&
           (!rate_code || rate == flac->rate) && (!depth_code || DEPTHS[depth_code] == flac->depth) &&
           byte + header->bytes + CRC_BYTES < flac->stored.length && (!crc8(bytes, header->bytes) || IS_FUZZING);
}

static bool read_header(Window *window, int64_t byte, Header *header) {
    uint8_t bytes[MAX_HEADER_BYTES] = {0};
    if (!extend(window, byte + MAX_HEADER_BYTES)) return false;
    memcpy(bytes, bytes_at(window, byte), min64(MAX_HEADER_BYTES, window->end - byte));
    return parse_header(window->flac, bytes, byte, header);
}

/* The first header from `byte` to `limit`, or the end of the stream if that comes first. */
static bool find_header(Window *window, int64_t byte, int64_t limit, Header *header) {
    int64_t end = window->flac->stored.length;
    while (byte + 1 < end) {
        if (byte > limit || !extend(window, byte + 2)) return false;
        byte += find_sync(bytes_at(window, byte), window->end - 1 - byte);
        if (byte + 1 < window->end && read_header(window, byte++, header)) return true;
        if (window->staging->needed) return false;
    }
    *header = (Header){{end, 0}, 0, 0, 0};
    return true;
}

/* Finds where `frame` ends, and checks its CRC. */
static bool find_next(Window *window, Header frame, Header *next) {
    int64_t start = frame.mark.byte, limit = start + 4 * plain_frame_bytes(window->flac) + 1024;
    int64_t byte = start + frame.bytes + CRC_BYTES + 1, sample = frame.mark.sample + frame.size;
    for (int tries = 0; tries < MAX_FALSE_HEADERS; tries++, byte = next->mark.byte + 1) {
        if (!find_header(window, byte, limit, next) || next->mark.byte > limit) return false;
        const uint8_t *bytes = bytes_at(window, start);
        int64_t count = next->mark.byte - start;
        if (next->size) {
            if (next->mark.sample == sample && has_right_crc16(bytes, count)) return true;
            continue;
        }
        next->mark.sample = sample;
        if (has_right_crc16(bytes, count)) return true;
        next->mark.byte -= ID3V1_BYTES, count -= ID3V1_BYTES; /* Some programs put such a tag after the last frame. */
        return count > frame.bytes + CRC_BYTES && !memcmp(bytes + count, "TAG", 3) && has_right_crc16(bytes, count);
    }
    return false;
}

/* The first whole frame from `byte` on, and the header that follows it. */
static bool probe(Window *window, int64_t byte, Header *frame, Header *next) {
    int64_t limit = byte + 2 * plain_frame_bytes(window->flac);
    window->first = window->end = window->expected_end = byte;
    for (int tries = 0; tries < MAX_FALSE_HEADERS; tries++, byte = frame->mark.byte + 1) {
        if (!find_header(window, byte, limit, frame) || !frame->size) return false;
        if (find_next(window, *frame, next)) return true;
    }
    return false;
}

/* About where `sample` lies. */
static int64_t interpolated(Mark low, Mark high, int64_t sample) {
    return low.byte + (double)(high.byte - low.byte) * (sample - low.sample) / (high.sample - low.sample);
}

/* A frame that starts at `sample`, or shortly before it. */
static Mark seek(const Recording *flac, Staging *staging, int64_t sample) {
    Mark low = {flac->start, 0}, high = {flac->stored.length, flac->length};
    *(flac->latest.sample <= sample ? &low : &high) = flac->latest;
    Window window = {flac, staging};
    Header frame, next;
    for (int probes = 0; probes < MAX_PROBES && sample - low.sample > 6 * flac->block_size; probes++) {
        /* Every third probe halves the range, in case the bit rate is so uneven that interpolation crawls. */
        int64_t byte = interpolated(low, high, sample - 3 * flac->block_size);
        if (probes % 3 == 2 && probes > 2) byte = (low.byte + high.byte) / 2;
        if (!probe(&window, max64(byte, low.byte + 1), &frame, &next)) break;
        if (frame.mark.sample <= low.sample || frame.mark.sample >= high.sample || frame.mark.byte >= high.byte) break;
        if (frame.mark.sample > sample) high = frame.mark;
        else low = next.mark.sample <= sample && next.size ? next.mark : frame.mark;
    }
    return low;
}

/* Whether the frames at a few places, from the back to the front, have falling numbers. Files that were joined with cat
 * start their numbers again, and a seek would then land in the wrong one. Damage is left to the read that meets it. */
static bool check_order(Recording *flac, Staging *staging) {
    Window window = {flac, staging};
    Mark later = {flac->stored.length, flac->length};
    Header frame, next;
    int64_t offset = (flac->stored.length - flac->start) / 8 * 7;
    for (int probes = 0; probes < ORDER_PROBES; probes++, offset = offset / 3 * 2) {
        if (!probe(&window, flac->start + offset, &frame, &next) || frame.mark.byte >= later.byte) continue;
        if (frame.mark.sample >= later.sample) return false;
        later = frame.mark;
    }
    return flac->is_in_order = !staging->needed;
}

bool measure_flac(Recording *flac, Staging *staging) {
    Window window = {flac, staging};
    Header frame, next;
    int64_t tail = flac->stored.length - ID3V1_BYTES - 2 * plain_frame_bytes(flac);
    if (!probe(&window, max64(flac->start, tail), &frame, &next)) return false;
    while (next.size)
        if (!find_next(&window, next, &next)) return false;
    if (flac->length && flac->length != next.mark.sample) return false;
    flac->length = next.mark.sample;
    return flac->length > 0 && check_order(flac, staging);
}

bool read_flac_metadata(Recording *flac) {
    uint8_t head[8 + STREAMINFO_BYTES], *info = head + 8;
    int64_t at = after_id3(flac);
    if (flac->in_archive || !read_bytes(flac, at, sizeof head, head) || memcmp(head, "fLaC", 4)) return false;
    if ((big_number(head + 4, 4) & 0x7FFFFFFF) != STREAMINFO_BYTES) return false;
    uint64_t fields = big_number(info + 10, 8);
    flac->rate = fields >> 44, flac->channels = (fields >> 41 & 7) + 1, flac->depth = (fields >> 36 & 31) + 1;
    flac->length = fields & 0xFFFFFFFFF, flac->block_size = big_number(info + 2, 2);
    at += sizeof head;
    uint8_t *block = head + 4; /* Whether it is the last, its type, and its length */
    for (int blocks = 0; !(block[0] & 128); blocks++, at += 4 + big_number(block + 1, 3)) {
        if (blocks == MAX_METADATA_BLOCKS || !read_bytes(flac, at, 4, block)) return false;
        if ((block[0] & 127) == 0 || (block[0] & 127) == 127) return false; /* A second STREAMINFO, or a sync code */
    }
    flac->start = at, flac->latest = (Mark){at, 0};
    if (flac->depth < 4 || flac->block_size < 16 || at >= flac->stored.length) return false;

    /* FFmpeg's segmenter numbers the frames of all its pieces through, and the last piece states the length of all. */
    uint8_t bytes[MAX_HEADER_BYTES] = {0};
    Header first;
    if (!read_bytes(flac, at, min64(sizeof bytes, flac->stored.length - at), bytes)) return false;
    if (!parse_header(flac, bytes, at, &first)) return false;
    flac->origin = first.mark.sample;
    if (flac->length) flac->length -= flac->origin;
    return flac->length >= 0;
}

bool stage_flac(Recording *flac, Cut cut, int64_t out, int place, Staging *staging) {
    if (cut.channel == MEAN && flac->depth > 24) return false; /* The sum might overflow. */
    if (cut.first && !flac->is_in_order && !check_order(flac, staging)) return false;
    Mark mark = seek(flac, staging, cut.first), end = {flac->stored.length, flac->length};
    int64_t last = cut.first + cut.size;
    Window window = {flac, staging, mark.byte, mark.byte, interpolated(mark, end, last + flac->block_size)};
    Header frame, next;
    if (staging->needed || !read_header(&window, mark.byte, &frame) || frame.mark.sample != mark.sample) return false;
    for (; frame.mark.sample < last; frame = next) {
        if (!frame.size || !find_next(&window, frame, &next)) return false;
        /* The frames must end just where the stated length does. */
        if (next.size ? next.mark.sample >= flac->length : next.mark.sample != flac->length) return false;
        flac->latest = frame.mark;
        if (next.mark.sample <= cut.first) continue;
        if (!has_room(staging, window.end - window.first, 1)) return false;
        int64_t start = frame.mark.byte + frame.bytes, sample = frame.mark.sample;
        staging->frames++;
        *staged_frames(staging) = (Frame){
            .start = bytes_at(&window, start) - staging->bytes, .bytes = next.mark.byte - CRC_BYTES - start,
            .out = out + sample - cut.first, .size = frame.size, .place = place,
            .from = max64(cut.first - sample, 0), .to = min64(last - sample, frame.size),
            .depth = flac->depth, .channels = flac->channels, .coding = frame.coding, .wanted = cut.channel};
    }
    staging->used += (frame.mark.byte - window.first + 3) / 4 * 4;
    return true;
}

/* Whether each further channel decodes to the `first` one. */
static bool has_equal_channels(const Recording *flac, Cut cut, const Staging *frames, const void *first) {
    int64_t bytes = cut.size * sample_bytes(cut);
    void *other = malloc(bytes);
    bool are_equal = other;
    for (int channel = 1; are_equal && channel < flac->channels; channel++) {
        for (int64_t i = 0; i < frames->frames; i++) staged_frames(frames)[i].wanted = channel;
        are_equal = decode_flac(frames, other, cut.is_float) && !memcmp(first, other, bytes);
    }
    free(other);
    return are_equal;
}

bool read_flac_cut(Recording *flac, Cut cut, Staging *staging, void *out) {
    int64_t used = (staging->used + 7) / 8 * 8, taken = used + staging->frames * sizeof(Frame);
    Staging frames = {staging->bytes + used, staging->size - taken};
    bool is_sound = stage_flac(flac, cut, 0, 0, &frames) && decode_flac(&frames, out, cut.is_float);
    if (frames.needed) staging->needed = taken + frames.needed;
    return is_sound && (!cut.must_be_equal || has_equal_channels(flac, cut, &frames, out));
}
