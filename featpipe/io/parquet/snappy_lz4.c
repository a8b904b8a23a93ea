/* Decompresses a block of Snappy or LZ4 a piece at a time, which their own libraries cannot do.
 *
 * Both are a series of literals, which are bytes as they stand, and matches, which repeat earlier output. Audio hardly
 * compresses, so nearly all of it is long literals, and those are read from the file straight to their place.
 */
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "../../native/kernel.h"

enum { WINDOW = 4096, TOO_FAR_BACK = -(1 << 20) };

typedef struct {
    int64_t position, end; /* In the file */
    int64_t literal, match, distance; /* The bytes that are still to be written, and how far back the match lies */
    int64_t has_begun; /* Snappy: whether the size in front has been passed */
    int64_t next_match; /* LZ4: the size that the last tag gave the match after its literal, or 0 */
} State;

typedef struct {
    State *state;
    int fd, error;
    bool has_ended;
    int64_t at, filled;
    uint8_t window[WINDOW];
} Input;

/* Reads at most `count` bytes, and at least one unless the input has ended. */
static int64_t read_some(Input *in, uint8_t *to, int64_t count) {
    State *state = in->state;
    int64_t got;
    count = min64(count, state->end - state->position);
    if (in->at == in->filled && count > 0) {
        bool is_direct = count >= WINDOW;
        do got = pread(in->fd, is_direct ? to : in->window, is_direct ? count : WINDOW, state->position);
        while (got < 0 && errno == EINTR);
        if (got < 0) in->error = errno;
        if (is_direct && got > 0) return state->position += got, got;
        in->at = 0, in->filled = max64(got, 0);
    }
    got = min64(count, in->filled - in->at);
    memcpy(to, in->window + in->at, got);
    in->at += got, state->position += got, in->has_ended |= !got;
    return got;
}

INLINE int64_t next_byte(Input *in) {
    uint8_t byte = 0;
    if (in->at < in->filled && in->state->position < in->state->end) return in->state->position++, in->window[in->at++];
    read_some(in, &byte, 1);
    return byte;
}

INLINE int64_t little_endian(Input *in, int bytes) {
    int64_t value = 0;
    for (int place = 0; place < bytes; place++) value |= next_byte(in) << 8 * place;
    return value;
}

static void next_of_snappy(Input *in, State *state) {
    while (!state->has_begun) state->has_begun = next_byte(in) < 128;
    int64_t tag = next_byte(in), kind = tag & 3, size = tag >> 2;
    if (kind == 0) {
        state->literal = 1 + (size < 60 ? size : little_endian(in, size - 59));
    } else if (kind == 1) {
        state->match = 4 + (size & 7), state->distance = (size >> 3) << 8 | next_byte(in);
    } else {
        state->match = 1 + size, state->distance = little_endian(in, kind == 2 ? 2 : 4);
    }
}

static int64_t lz4_length(Input *in, int64_t length) {
    for (int64_t more = length == 15 ? 255 : 0; more == 255;) length += more = next_byte(in);
    return length;
}

static void next_of_lz4(Input *in, State *state) {
    if (state->next_match) {
        state->distance = little_endian(in, 2);
        state->match = 4 + lz4_length(in, state->next_match - 4), state->next_match = 0;
    } else {
        int64_t tag = next_byte(in);
        state->literal = lz4_length(in, tag >> 4), state->next_match = 4 + (tag & 15);
    }
}

/* Fills `out` from `start`, before which it has the last output, to `end`. Returns the count, which falls short where
 * the block ends or is damaged; or TOO_FAR_BACK for a match from before `out`; or minus errno. */
KERNEL(decompress_block, int64_t fd; int64_t is_snappy; int64_t *state; uint8_t *out; int64_t start; int64_t end;) {
    State *state = (State *)a->state;
    Input in = {.state = state, .fd = a->fd};
    int64_t at = a->start, count;
    while (at < a->end && !in.has_ended) {
        if (state->literal) {
            at += count = read_some(&in, a->out + at, min64(state->literal, a->end - at));
            state->literal -= count;
        } else if (state->match) {
            if (!state->distance) break;
            if (state->distance > at) return TOO_FAR_BACK;
            /* A match may overlap its own output. Each copy then doubles what the next can take. */
            int64_t from = at - state->distance, stop = min64(at + state->match, a->end);
            state->match -= stop - at;
            for (; at < stop; at += count) memcpy(a->out + at, a->out + from, count = min64(stop - at, at - from));
        } else {
            (a->is_snappy ? next_of_snappy : next_of_lz4)(&in, state);
        }
    }
    return in.error ? -in.error : at - a->start;
}
