/* Finds the usual members of a tar file, many in a call. tarfile reads any other member, and reports damage. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../stored.h"

enum { BLOCK = 512, WINDOW = 8 * BLOCK, NAME_BYTES = 512 };
enum { SIZE_AT = 124, SUM_AT = 148, TYPE_AT = 156, MAGIC_AT = 257, PREFIX_AT = 345 };

/* -1 unless it is plain octal. */
static int64_t octal(const char *field, int width) {
    int64_t value = 0;
    int at = 0;
    for (; at < width && field[at] >= '0' && field[at] <= '7'; at++) value = 8 * value + field[at] - '0';
    return at && at < width && (field[at] == 0 || field[at] == ' ') ? value : -1;
}

static bool is_sound(const char *header) {
    int64_t sum = 8 * ' ';
    for (int at = 0; at < BLOCK; at++) sum += at >= SUM_AT && at < SUM_AT + 8 ? 0 : (uint8_t)header[at];
    return sum == octal(header + SUM_AT, 8);
}

/* Whether the records of a pax header, "LENGTH key=value\n" each, give nothing but times. */
static bool only_times(const char *text, int64_t size) {
    for (int64_t at = 0, length; at < size; at += length) {
        int64_t end = at;
        for (length = 0; end < size && end < at + 3 && text[end] >= '0' && text[end] <= '9'; end++)
            length = 10 * length + text[end] - '0';
        if (length < end - at + 8 || at + length > size || text[end] != ' ' || memcmp(text + end + 2, "time=", 5))
            return false;
    }
    return true;
}

/* The archive's `size` bytes are at `memory`, or else in the file `fd`. It starts at the byte position[0], and leaves
 * there where to go on. `spans` gets `room` offsets and then `room` lengths. `names` gets each name with a NUL,
 * position[1] bytes in all. Returns the count. */
KERNEL(index_tar, const uint8_t *memory; int64_t fd; int64_t size; int64_t room; int64_t *position; int64_t *spans;
       char *names;) {
    Stored archive = {a->memory, a->fd, 0, a->size};
    int64_t count = 0, used = 0;
    char window[WINDOW]; /* The bytes from `start` to `end`. A transcript and the headers after it often fit too. */
    int64_t start = 0, end = 0;
    while (count < a->room) {
        int64_t at = a->position[0];
        if (at + 3 * BLOCK > a->size) break;
        if (at + 3 * BLOCK > end) {
            start = at, end = min64(at + WINDOW, a->size);
            if (!fetch(&archive, start, end - start, (uint8_t *)window)) break;
        }
        const char *blocks = window + (at - start), *header = blocks;
        if (!is_sound(header)) break;
        int64_t size = octal(header + SIZE_AT, 12);
        if (header[TYPE_AT] == 'x') {
            if (size <= 0 || size > BLOCK || !only_times(blocks + BLOCK, size) || !is_sound(header += 2 * BLOCK)) break;
            at += 2 * BLOCK;
            size = octal(header + SIZE_AT, 12);
        }
        bool is_folder = header[TYPE_AT] == '5' && size == 0;
        if (size < 0 || !(is_folder || header[TYPE_AT] == '0') || at + BLOCK + size > a->size) break;
        a->position[0] = at + BLOCK + (size + BLOCK - 1) / BLOCK * BLOCK;
        if (is_folder) continue;
        if (!memcmp(header + MAGIC_AT, "ustar", 6) && header[PREFIX_AT]) {
            int64_t length = strnlen(header + PREFIX_AT, 155);
            memcpy(a->names + used, header + PREFIX_AT, length);
            a->names[(used += length + 1) - 1] = '/';
        }
        int64_t length = strnlen(header, 100);
        memcpy(a->names + used, header, length);
        a->names[(used += length + 1) - 1] = 0;
        a->spans[count] = at + BLOCK;
        a->spans[a->room + count++] = size;
    }
    a->position[1] = used;
    return count;
}
