/* The target of scripts/fuzz_flac. Besides memory errors, it looks for any difference between the CPU's decoder, which
 * works in vector lanes, and the one that a GPU's threads run. */
#include <assert.h>
#include <stdlib.h>

#include "../featpipe/io/audio/loader.c"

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

static void check(const uint8_t *data, int64_t size, const double *segment, int channel) {
    static _Alignas(8) uint8_t bytes[STAGING_BYTES];
    static float on_host[MAX_SAMPLES];
    int64_t address = (int64_t)data, samples;
    Totals host, gpu;
    load_audio_args a = {.offsets = &address, .lengths = &size, .segments = segment, .count = 1, .channel = channel,
                         .downmix = true, .max_overshoot = 9, .max_samples = MAX_SAMPLES, .staging = bytes,
                         .staging_bytes = STAGING_BYTES, .out = on_host, .sizes = &samples, .totals = (int64_t *)&host,
                         .libopus = &LIBOPUS};
    load_audio_kernel(&a);
    a.out = NULL, a.totals = (int64_t *)&gpu;
    load_audio_kernel(&a);
    if (!gpu.has_flac) return;

    /* These two have no room to spare, so that the sanitizer sees any access past them. */
    int64_t out_bytes = gpu.samples * (gpu.is_float ? 4 : 2);
    uint8_t *uploaded = memcpy(malloc(gpu.bytes), bytes, gpu.bytes), *out = malloc(out_bytes);
    const Frame *frames = (const Frame *)(bytes + STAGING_BYTES) - gpu.frames;
    bool is_sound = true;
    for (int i = 0; i < gpu.frames; i++) is_sound &= decode_frame(uploaded, frames[i], out, gpu.is_float);
    assert(is_sound ? host.samples == gpu.samples && !memcmp(out, on_host, out_bytes) : !host.samples);
    free(uploaded), free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check(data, size, NULL, MEAN);
    check(data, size, (double[]){size % 32 * 0.11, size % 32 * 0.11 + 0.3, -1, size % 3}, size % 2);
    return 0;
}
