/* Reads a file in order through a buffer, and reads Ogg's pages from it. */
#pragma once

#include "recording.h"

enum { BUFFER_BYTES = 1 << 16 };

typedef struct {
    Stored stored;
    bool failed;
    int64_t position, first, end; /* The buffer holds the bytes from `first` to `end`. */
    uint8_t buffer[BUFFER_BYTES];
} Cursor;

static inline void start_cursor(Cursor *cursor, Stored stored) {
    cursor->stored = stored, cursor->failed = false;
    cursor->position = cursor->first = cursor->end = 0;
}

/* Returns how many of the `count` bytes there were. */
static inline int64_t read_some(Cursor *cursor, void *out, int64_t count) {
    int64_t done = 0;
    for (int64_t at, size; done < count && (at = cursor->position) < cursor->stored.length; done += size) {
        if (at < cursor->first || at >= cursor->end) {
            cursor->first = at, cursor->end = min64(at + BUFFER_BYTES, cursor->stored.length);
            if ((cursor->failed |= !fetch(&cursor->stored, at, cursor->end - at, cursor->buffer))) break;
        }
        size = min64(count - done, cursor->end - at);
        memcpy((uint8_t *)out + done, cursor->buffer + (at - cursor->first), size);
        cursor->position += size;
    }
    return done;
}

static inline bool read_all(Cursor *cursor, void *out, int64_t count) { return read_some(cursor, out, count) == count; }

enum { PAGE_HEADER_BYTES = 27 };

/* The latest page of an Ogg stream (RFC 3533). Packets are cut into parts, and end with one of under 255 bytes. */
typedef struct {
    uint32_t count, serial; /* The pages so far, and their stream. Set `count` to 0 before the first. */
    int64_t granule;        /* The time at which the last whole packet ends */
    bool is_last;
    int parts;
    uint8_t part_sizes[255], body[255 * 255];
} OggPage;

/* False unless the next page of the stream follows, with the right CRC. The last one must end the file. */
bool read_ogg_page(Cursor *cursor, OggPage *page);
