/* What the C readers of the audio formats share. None of them reports an error: whatever is odd is declined, by
 * returning false, and the Python of this folder then reads it and gives the message. */
#pragma once

#include "../stored.h"

#define DEVICE
INLINE uint32_t big_endian(uint32_t word) { return __builtin_bswap32(word); }
INLINE int leading_zeros(uint32_t word) { return word ? __builtin_clz(word) : 32; }

#include "flac_frame.h"

enum { HEAD_BYTES = 512, MAX_CHANNELS = 1024, MAX_SAMPLE_RATE = 10000000 }; /* The limits are those of io/limits.py. */
enum { PIECE_VALUES = 8192 }; /* So many are converted at a time, in the first cache. */
enum { FULL_SCALE = 32768, TOO_LOUD_PEAK = 16 * FULL_SCALE }; /* As in common/samples.py */

#ifndef IS_FUZZING
#define IS_FUZZING false /* scripts/fuzz_audio lets any CRC pass, or hardly a mutation would reach the decoder. */
#endif

/* The start of a frame. */
typedef struct {
    int64_t byte, sample;
} Mark;

/* The functions that `libsndfile` in sndfile.py lists. */
typedef struct {
    void *(*open_virtual)(const void *callbacks, int mode, void *info, void *context);
    int64_t (*read_frames)(void *file, float *out, int64_t count);
    int (*error)(void *file);
    int (*close)(void *file);
} Libsndfile;

/* The functions that `libopus` in opus.py lists. */
typedef struct {
    void *(*create)(int32_t rate, int channels, int *error);
    int (*decode)(void *decoder, const uint8_t *packet, int32_t bytes, float *out, int most_samples, int is_recovery);
    void (*destroy)(void *decoder);
    int (*packet_samples)(const uint8_t *packet, int32_t bytes, int32_t rate);
} Libopus;

typedef struct Sndfile Sndfile;
typedef struct Opus Opus;
typedef struct Mp3 Mp3;

typedef struct {
    Stored stored;
    bool in_archive; /* Then other entries may follow it within `stored`. */
    uint8_t head[HEAD_BYTES];

    enum { UNREADABLE, WAV, FLAC, MP3, LOSSY } format; /* LOSSY: Vorbis or Opus */
    int64_t rate, length, start; /* `start` is the byte at which the samples or the frames start. */
    int channels, depth;         /* A depth over 16 bits needs floats. */
    int tag;                     /* WAV's format tag */
    bool is_open_ended;          /* Whether a WAV states no size */
    int block_size;              /* FLAC's largest */
    int64_t origin;              /* The number that FLAC's first frame gives to its first sample */
    Mark latest;                 /* The last FLAC frame that was read, from which the next segment is sought */
    bool is_in_order;            /* Whether FLAC's frames were found to be of one stream, so that a seek is safe */
    Sndfile *sndfile;            /* A lossy format has one of these three decoders. */
    Opus *opus;
    Mp3 *mp3;
} Recording;

/* The part of a recording that is wanted. */
typedef struct {
    int64_t first, size;
    int channel;         /* Or MEAN */
    bool must_be_equal;  /* Nothing has chosen among several channels. The first is taken if all are the same. */
    float peak, spread;  /* Then: the first channel's largest value so far, and the most that another differed */
    bool is_float;
    bool is_for_gpu;     /* Then this processor will not read the samples again. */
} Cut;

INLINE int sample_bytes(Cut cut) { return cut.is_float ? 4 : 2; }

/* The caller's memory. Undecoded bytes fill it from the front, and their frames from the back. */
typedef struct {
    uint8_t *bytes;
    int64_t size, used, frames;
    int64_t needed; /* If something was declined for want of room, about the size that would have done */
} Staging;

INLINE Frame *staged_frames(const Staging *staging) {
    return (Frame *)(staging->bytes + staging->size) - staging->frames;
}

/* Whether `bytes` and `frames` more fit. */
INLINE bool has_room(Staging *staging, int64_t bytes, int64_t frames) {
    int64_t needed = staging->used + bytes + (staging->frames + frames) * (int64_t)sizeof(Frame);
    if (needed > staging->size) staging->needed = needed;
    return needed <= staging->size;
}

INLINE uint64_t little_number(const uint8_t *at, int bytes) {
    uint64_t number = 0;
    memcpy(&number, at, bytes);
    return number;
}

INLINE uint64_t big_number(const uint8_t *at, int bytes) {
    return __builtin_bswap64(little_number(at, bytes)) >> (64 - 8 * bytes);
}

/* Takes the channel that `cut` wants, or the mean, from `count` instants, as channels.py does. */
INLINE void take_channel(const float *values, int64_t count, int channels, Cut *cut, float *restrict out) {
    int wanted = cut->channel;
    float peak = cut->peak, spread = cut->spread;
    for (int channel = 1; cut->must_be_equal && channel < channels; channel++) {
        for (const float *instant = values; instant < values + count * channels; instant += channels) {
            float size = __builtin_fabsf(instant[0]), difference = __builtin_fabsf(instant[channel] - instant[0]);
            peak = size > peak ? size : peak, spread = difference > spread ? difference : spread;
        }
    }
    cut->peak = peak, cut->spread = spread;
    for (int64_t i = 0; i < count; i++, values += channels) {
        double sum = 0;
        for (int channel = 0; wanted == MEAN && channel < channels; channel++) sum += values[channel];
        out[i] = wanted == MEAN ? (float)(sum / channels) : values[wanted];
    }
}

/* As `fetch`, but with no system call for the first bytes. */
INLINE bool read_bytes(const Recording *recording, int64_t at, int64_t count, void *out) {
    if (at + count > min64(HEAD_BYTES, recording->stored.length)) return fetch(&recording->stored, at, count, out);
    return memcpy(out, recording->head + at, count), true;
}

/* Where the audio starts, after any ID3v2 tag. */
INLINE int64_t after_id3(const Recording *recording) {
    const uint8_t *tag = recording->head;
    if (memcmp(tag, "ID3", 3) || tag[3] < 2 || tag[3] > 4) return 0;
    return 10 + ((tag[6] & 127) << 21 | (tag[7] & 127) << 14 | (tag[8] & 127) << 7 | (tag[9] & 127));
}

bool open_wav(Recording *recording);
bool read_wav(const Recording *recording, Cut cut, void *out);

/* The length is 0 if none is stated, as in a stream that was written to a pipe. */
bool read_flac_metadata(Recording *recording);
/* Takes the length from the last frame. False if that contradicts a stated one, or if files seem to be joined. */
bool measure_flac(Recording *recording, Staging *staging);
/* Adds the frames that hold `cut` to `staging`. `out` is where its first sample belongs in the output. */
bool stage_flac(Recording *recording, Cut cut, int64_t out, int place, Staging *staging);
bool decode_flac(const Staging *staging, void *out, bool is_float);
/* Decodes `cut` on this processor. It uses the free part of `staging`, and leaves it free. */
bool read_flac_cut(Recording *recording, Cut cut, Staging *staging, void *out);

bool looks_like_mp3(const Recording *recording);
/* `tables` are those of mp3_tables.py. The caller frees `recording->mp3`. */
bool open_mp3(Recording *recording, const void *tables, bool is_for_segments);
/* As `stage_flac`. */
bool stage_mp3(Mp3 *mp3, Cut cut, int64_t out, int place, Staging *staging);
bool seek_mp3(Mp3 *mp3, int64_t first);
/* The next `count` samples of all the channels, side by side. */
bool read_mp3(Mp3 *mp3, int64_t count, float *out);

bool looks_like_vorbis(const Recording *recording);
bool open_sndfile(Recording *recording, const Libsndfile *library);
/* It reads a whole recording, once. */
bool read_sndfile(const Recording *recording, Cut *cut, float *out);
void close_sndfile(Sndfile *sndfile);

bool looks_like_opus(const Recording *recording);
bool open_opus(Recording *recording, const Libopus *library);
/* The next `count` samples of all the channels, side by side. */
bool read_opus(Opus *opus, int64_t count, float *out);
void close_opus(Opus *opus);
