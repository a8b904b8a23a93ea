/* Any span of a FLAC file, with all its channels, for flac.py. */
#include <stdlib.h>

#include "recording.h"

/* Opens the file, with staging memory that holds `count` samples or the search for them. The caller frees that. */
static bool open_file(int fd, int64_t bytes, int64_t count, Recording *flac, Staging *staging) {
    *flac = (Recording){{NULL, fd, 0, bytes}}, *staging = (Staging){0};
    if (!fetch(&flac->stored, 0, min64(bytes, HEAD_BYTES), flac->head) || !read_flac_metadata(flac)) return false;
    int64_t size = ((count + 16 * flac->block_size) * (flac->channels * (flac->depth / 8 + 1) + 4) + 65536) / 8 * 8;
    *staging = (Staging){malloc(size), size};
    return staging->bytes;
}

/* Gives the length, channels, rate and depth. Returns 0 unless the last frame ends where the file says it does. */
KERNEL(describe_flac, int64_t fd; int64_t bytes; int64_t *format;) {
    Recording flac;
    Staging staging;
    bool is_sound = open_file(a->fd, a->bytes, 0, &flac, &staging) && measure_flac(&flac, &staging);
    free(staging.bytes);
    memcpy(a->format, (int64_t[]){flac.length, flac.channels, flac.rate, flac.depth}, 4 * sizeof *a->format);
    return is_sound && flac.rate;
}

/* `format` is what describe_flac gave. `out` takes a row of `count` samples for each channel. Returns 0 on failure. */
KERNEL(read_flac, int64_t fd; int64_t bytes; const int64_t *format; int64_t first; int64_t count; void *out;) {
    Recording flac;
    Staging staging;
    bool is_sound = open_file(a->fd, a->bytes, a->count, &flac, &staging);
    Cut cut = {a->first, a->count, .is_float = flac.depth > 16};
    flac.length = a->format[0], flac.is_in_order = true;
    is_sound = is_sound && flac.channels == a->format[1] && flac.depth == a->format[3]; /* Unless it was rewritten */
    is_sound = is_sound && stage_flac(&flac, cut, 0, 0, &staging);
    for (int channel = 0; is_sound && channel < flac.channels; channel++) {
        for (int64_t i = 0; i < staging.frames; i++) staged_frames(&staging)[i].wanted = channel;
        is_sound = decode_flac(&staging, (char *)a->out + channel * a->count * sample_bytes(cut), cut.is_float);
    }
    free(staging.bytes);
    return is_sound;
}
