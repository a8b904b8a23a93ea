/* WAV files in which reading.py would find no flaw, with the same values. */
#define _GNU_SOURCE
#include <math.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "recording.h"

enum { PCM = 1, IEEE_FLOAT = 3, ALAW = 6, MULAW = 7, EXTENSIBLE = 0xFFFE };
enum { CHUNK_HEADER = 8, MAX_CHUNKS = 64, MAX_TRAILER_BYTES = 1 << 20 };

static bool is_chunk_name(const uint8_t *name) {
    for (int i = 1; i < 4; i++)
        if (name[i] < ' ' || name[i] > '~') return false;
    return (name[0] | 32) >= 'a' && (name[0] | 32) <= 'z';
}

static bool read_format(Recording *wav, int64_t at, int64_t size) {
    uint8_t chunk[28];
    if (size < 16 || size > HEAD_BYTES || !read_bytes(wav, at, min64(size, sizeof chunk), chunk)) return false;
    int tag = little_number(chunk, 2), depth = little_number(chunk + 14, 2);
    if (tag == EXTENSIBLE && size >= 28) tag = little_number(chunk + 24, 4);
    wav->tag = tag, wav->depth = depth;
    wav->channels = little_number(chunk + 2, 2), wav->rate = little_number(chunk + 4, 4);
    if ((int)little_number(chunk + 12, 2) != wav->channels * (depth / 8)) return false;
    if (tag == PCM) return depth == 8 || depth == 16 || depth == 24 || depth == 32;
    return tag == IEEE_FLOAT ? depth == 32 || depth == 64 : (tag == ALAW || tag == MULAW) && depth == 8;
}

/* Whether only whole chunks, such as tags, follow the samples. Anything else may be audio that the header omits. */
static bool ends_with_chunks(const Recording *wav, int64_t at) {
    uint8_t header[CHUNK_HEADER];
    if (wav->stored.length - at > MAX_TRAILER_BYTES) return false;
    if (at % 2 && at < wav->stored.length && (!read_bytes(wav, at++, 1, header) || header[0])) return false;
    for (int chunks = 0; at < wav->stored.length; chunks++) {
        if (chunks == MAX_CHUNKS || !read_bytes(wav, at, CHUNK_HEADER, header) || !is_chunk_name(header)) return false;
        if (!memcmp(header, "RIF", 3) || !memcmp(header + 2, "64", 2) || !memcmp(header, "data", 4)) return false;
        at += CHUNK_HEADER + little_number(header + 4, 4);
        at += at % 2 && at < wav->stored.length;
    }
    return at == wav->stored.length;
}

/* `size` is what the data chunk states. */
static bool measure(Recording *wav, int64_t size) {
    /* A program that writes to a pipe states about the largest size there is, signed or unsigned. */
    if ((size >= 0x7FFF0000 && size <= 0x80000024) || size >= 0xFFFF0000) {
        if (wav->in_archive) return false;
        size = wav->stored.length - wav->start, wav->is_open_ended = true;
    }
    if (!wav->channels || size > wav->stored.length - wav->start) return false;
    int block = wav->channels * wav->depth / 8;
    wav->length = size / block;
    return size % block == 0 && (wav->in_archive || ends_with_chunks(wav, wav->start + size));
}

bool open_wav(Recording *wav) {
    if (memcmp(wav->head, "RIFF", 4) || memcmp(wav->head + 8, "WAVE", 4)) return false;
    uint8_t header[CHUNK_HEADER];
    wav->channels = 0, wav->start = 12;
    for (int chunks = 0; chunks < MAX_CHUNKS; chunks++) {
        if (!read_bytes(wav, wav->start, CHUNK_HEADER, header) || !is_chunk_name(header)) return false;
        int64_t size = little_number(header + 4, 4);
        wav->start += CHUNK_HEADER;
        if (!memcmp(header, "data", 4)) return measure(wav, size);
        if (!memcmp(header, "ds64", 4)) return false;
        if (!memcmp(header, "fmt ", 4) && !read_format(wav, wav->start, size)) return false;
        wav->start += size;
        if (size % 2 && (!read_bytes(wav, wav->start++, 1, header) || header[0])) return false;
    }
    return false;
}

/* A byte of telephone audio is a sign, a 3-bit exponent and a 4-bit mantissa. */
INLINE int g711(int byte, bool is_mulaw) {
    int code = byte ^ (is_mulaw ? 0xFF : 0xD5), exponent = code >> 4 & 7, mantissa = code & 15;
    int size = is_mulaw   ? ((8 * mantissa + 132) << exponent) - 132
               : exponent ? (16 * mantissa + 264) << (exponent - 1)
                          : 16 * mantissa + 8;
    return code & 128 ? -size : size;
}

typedef union {
    uint8_t bytes[8 * PIECE_VALUES];
    int16_t shorts[PIECE_VALUES];
    int32_t integers[PIECE_VALUES];
    float floats[PIECE_VALUES];
    double doubles[PIECE_VALUES];
} Piece;

/* To Kaldi's scale. False for floats that are too loud or not finite. */
static bool convert(const Recording *wav, const Piece *in, int count, float *restrict out) {
#define EACH(value) for (int i = 0; i < count; i++) out[i] = (value)
    if (wav->tag == IEEE_FLOAT) {
        if (wav->depth == 32) EACH(in->floats[i] * FULL_SCALE);
        else EACH(in->doubles[i] * FULL_SCALE);
        int is_sound = 1;
        for (int i = 0; i < count; i++) is_sound &= fabsf(out[i]) <= TOO_LOUD_PEAK;
        return is_sound;
    }
    if (wav->tag == MULAW) EACH(g711(in->bytes[i], true));
    else if (wav->tag == ALAW) EACH(g711(in->bytes[i], false));
    else if (wav->depth == 8) EACH((in->bytes[i] - 128) * 256);
    else if (wav->depth == 16) EACH(in->shorts[i]);
    else if (wav->depth == 24) EACH((int32_t)(little_number(in->bytes + 3 * i, 4) << 8) * 0x1p-16f);
    else EACH(in->integers[i] * 0x1p-16f);
    return true;
}

/* As `read_bytes`. A plain store first fetches the line that it overwrites, and with every core reading files into
 * buffers larger than the cache, memory is the limit. So these bytes go through the cache, and are stored past it. */
static bool read_past_cache(const Recording *wav, int64_t at, int64_t count, uint8_t *out) {
#ifdef __SSE2__
    __m128i piece[8192];
    int64_t head = min64(-(uintptr_t)out % 64, count), size;
    if (!read_bytes(wav, at, head, out)) return false;
    for (at += head, out += head, count -= head; count; at += size, out += size, count -= size) {
        size = min64(count, sizeof piece);
        if (!read_bytes(wav, at, size, piece)) return false;
        for (int64_t i = 0; i < size / 16; i++) _mm_stream_si128((__m128i *)out + i, piece[i]);
        memcpy(out + size / 16 * 16, piece + size / 16, size % 16);
    }
    _mm_sfence();
#endif
    return read_bytes(wav, at, count, out);
}

/* A WAV that states no size would take in the header of another one that was joined to it. */
static bool holds_header(const Recording *wav, const void *bytes, int64_t count) {
    return wav->is_open_ended && memmem(bytes, count, "WAVEfmt ", 8);
}

bool read_wav(const Recording *wav, Cut cut, void *out) {
    int channels = wav->channels, block = channels * wav->depth / 8;
    int64_t start = wav->start + cut.first * block;
    if (wav->depth == 16 && channels == 1) {
        if (cut.is_for_gpu && !wav->is_open_ended) return read_past_cache(wav, start, 2 * cut.size, out);
        return read_bytes(wav, start, 2 * cut.size, out) && !holds_header(wav, out, 2 * cut.size);
    }
    Piece piece;
    float values[PIECE_VALUES];
    bool may_hold_16_bits = wav->tag == PCM && wav->depth == 32; /* That is the wrong scale, which Python reports. */
    for (int64_t done = 0, count; done < cut.size; done += count) {
        count = min64(cut.size - done, PIECE_VALUES / channels);
        if (!read_bytes(wav, start + done * block, count * block, &piece)) return false;
        if (holds_header(wav, &piece, count * block) || !convert(wav, &piece, count * channels, values)) return false;
        float *taken = cut.is_float ? (float *)out + done : piece.floats;
        take_channel(values, count, channels, &cut, taken);
        if (cut.spread) return false;
        for (int i = 0; !cut.is_float && i < count; i++) ((int16_t *)out)[done + i] = taken[i];
        for (int i = 0; may_hold_16_bits && i < count; i++) may_hold_16_bits = fabsf(taken[i]) <= 0.5f;
    }
    return !may_hold_16_bits;
}
