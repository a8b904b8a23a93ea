/* The bytes of a row of a listing (see io/listing.py), whether they are in a file or in memory. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../native/kernel.h"

/* A value's bytes: those at `memory`, or else those of the file `fd` from `start` on. */
typedef struct {
    const uint8_t *memory;
    int fd;
    int64_t start, length;
} Stored;

/* Goes through the columns that io/stored.py gives. Neighbours in one file share its descriptor. */
typedef struct {
    const char *names;
    const int64_t *offsets, *lengths;
    const char *open_name;
    int fd;
    int64_t file_size; /* 0 if the file cannot be read */
    bool is_new_file;  /* Whether the latest row names another file than the one before it */
} LocationReader;

INLINE LocationReader location_reader(const char *names, const int64_t *offsets, const int64_t *lengths) {
    return (LocationReader){names, offsets, lengths, .fd = -1};
}

INLINE void close_locations(const LocationReader *reader) {
    if (reader->fd >= 0) close(reader->fd);
}

/* It is valid until the next call. Its length is 0 if it cannot be read, or if its file ends before it does. */
static inline Stored next_location(LocationReader *reader) {
    int64_t offset = *reader->offsets++, length = *reader->lengths++;
    const char *name = reader->names;
    if (!name) return (Stored){(const uint8_t *)offset, -1, 0, length};
    reader->names += strlen(name) + 1;
    if ((reader->is_new_file = !reader->open_name || strcmp(name, reader->open_name))) {
        struct stat file;
        close_locations(reader);
        bool is_plain = !stat(name, &file) && S_ISREG(file.st_mode); /* Opening a FIFO would have effects. */
        reader->open_name = name, reader->fd = is_plain ? open(name, O_RDONLY | O_CLOEXEC) : -1;
        reader->file_size = reader->fd < 0 ? 0 : file.st_size;
    }
    int64_t start = max64(offset, 0), rest = max64(reader->file_size - start, 0);
    return (Stored){NULL, reader->fd, start, length < 0 ? rest : length <= rest ? length : 0};
}

/* False unless it has all of these bytes. */
static inline bool fetch(const Stored *stored, int64_t at, int64_t count, uint8_t *out) {
    if (count > stored->length - at) return false;
    if (stored->memory) return memcpy(out, stored->memory + at, count), true;
    for (ssize_t got; count; out += got, at += got, count -= got)
        if ((got = pread(stored->fd, out, count, stored->start + at)) <= 0) return false;
    return true;
}
