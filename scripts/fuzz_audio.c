/* The target of scripts/fuzz_audio. Besides memory errors, it looks for any difference between what the CPU decodes and
 * what a GPU's threads would make of the frames that are staged for them, and between part of an MP3 and the whole. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "../featpipe/io/audio/loader.c"
#include "../featpipe/io/audio/mp3.c"

enum { MAX_SAMPLES = 1 << 16, STAGING_BYTES = 1 << 16 };

void register_kernel(const char *name, const char *arguments, int64_t (*call)(const void *words)) {}

/* What is fuzzed is our reading of Ogg and WebM, so libopus is replaced by a decoder that touches all that it may. */
static void *create(int32_t rate, int channels, int *error) { return calloc(1, 1); }
static int packet_samples(const uint8_t *packet, int32_t bytes, int32_t rate) { return packet[bytes - 1] ? 960 : 120; }
static int decode(void *decoder, const uint8_t *packet, int32_t bytes, float *out, int most, int is_recovery) {
    memset(out, 0, 2 * most * sizeof *out);
    return packet_samples(packet, bytes, 0);
}
static const Libopus LIBOPUS = {create, decode, free, packet_samples};

static Mp3Tables mp3_tables;

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    FILE *file = fopen(getenv("MP3_TABLES"), "rb");
    assert(file && fread(&mp3_tables, offsetof(Mp3Tables, preemphasis) + 22, 1, file) && getc(file) == EOF);
    return fclose(file);
}

/* The frames are listed from the last to the first. Returns false where mp3.cu would decline them. */
static bool decode_mp3(const uint8_t *bytes, const Frame *frames, int count, float *out) {
    static Synthesis states[2]; /* What earlier inputs have left there must not matter. */
    bool is_sound = true;
    for (const Frame *frame = frames + count; frame-- > frames;) {
        Spectrum spectra[2];
        unpack_frame(&mp3_tables, frame->bytes ? bytes + frame->start : NULL, frame->size / LINES, spectra);
        for (int i = 0; i < frame->size; i++) {
            for (int channel = 0; i % LINES == 0 && channel < frame->channels; channel++)
                synthesize(&mp3_tables, spectra + i / LINES, channel, states + channel);
            if (i < frame->from || i >= frame->to) continue;
            float left = states[0].samples[i % LINES], right = states[frame->channels - 1].samples[i % LINES];
            out[frame->out + i] = frame->wanted == MEAN ? (left + right) / 2 : frame->wanted ? right : left;
            assert(isfinite(left) && isfinite(right));
            is_sound &= fmaxf(fabsf(left), fabsf(right)) <= TOO_LOUD_PEAK;
        }
    }
    return is_sound;
}

/* Returns where the samples that it has put into `on_host` lie in an MP3 file. The size is 0 for any other file. */
static Cut check(const uint8_t *data, int64_t size, const double *segment, int channel, float *on_host) {
    static _Alignas(8) uint8_t bytes[STAGING_BYTES];
    int64_t address = (int64_t)data, samples, measures[3];
    Totals host, gpu;
    load_audio_args a = {.offsets = &address, .lengths = &size, .segments = segment, .count = 1, .channel = channel,
                         .downmix = channel == MEAN, .max_overshoot = 9, .max_samples = MAX_SAMPLES, .staging = bytes,
                         .staging_bytes = STAGING_BYTES, .out = on_host, .sizes = &samples, .totals = (int64_t *)&host,
                         .libopus = &LIBOPUS, .mp3_tables = &mp3_tables};
    load_audio_kernel(&a);
    a.out = NULL, a.totals = (int64_t *)&gpu;
    load_audio_kernel(&a);
    if ((!gpu.has_flac && !gpu.has_mp3) || channel == COMPARED) return (Cut){0}; /* `decode_mp3` does not compare. */

    /* These two have no room to spare, so that the sanitizer sees any access past them. */
    int64_t out_bytes = gpu.samples * (gpu.is_float ? 4 : 2);
    uint8_t *uploaded = memcpy(malloc(gpu.bytes), bytes, gpu.bytes), *out = malloc(out_bytes);
    const Frame *frames = (const Frame *)(bytes + STAGING_BYTES) - gpu.frames;
    bool is_sound = !gpu.has_mp3 || decode_mp3(uploaded, frames, gpu.frames, (float *)out);
    for (int i = 0; gpu.has_flac && i < gpu.frames; i++)
        is_sound &= decode_frame(uploaded, frames[i], out, gpu.is_float);
    assert(is_sound ? host.samples == gpu.samples && !memcmp(out, on_host, out_bytes) : !host.samples);
    free(uploaded), free(out);
    if (!gpu.has_mp3) return (Cut){0};
    a.measures = measures;
    load_audio_kernel(&a);
    return (Cut){measures[2], host.samples};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static float whole[MAX_SAMPLES], part[MAX_SAMPLES];
    /* The last bytes choose the segment and the channel, since they can change without making a file unreadable. */
    const int choice = size < 2 ? 0 : big_number(data + size - 2, 2), channel = choice % 4 + COMPARED;
    const double start = choice / 12 % 32 * 0.11;
    Cut all = check(data, size, NULL, channel, whole);
    Cut some = check(data, size, (double[]){start, start + 0.3, -1, choice / 4 % 3}, channel, part);
    for (int i = 0; all.size && i < some.size; i++) assert(part[i] == whole[some.first + i]);
    return 0;
}
