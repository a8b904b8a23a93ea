/* Reads the matrices of a batch in one call. */
#include <stdlib.h>

#include "matrix_header.h"
#include "../stored.h"

static bool fetch_expanded(const Stored *stored, int header, const Matrix *matrix, int64_t columns, float *out) {
    if (stored->memory) return expand_body(matrix, columns, stored->memory + header, out), true;
    const int64_t size = body_bytes(matrix->form, matrix->rows, columns);
    uint8_t *body = malloc(size);
    const bool is_read = body && fetch(stored, header, size, body);
    if (is_read) expand_body(matrix, columns, body, out);
    free(body);
    return is_read;
}

/* `buffer` has `room` floats. It gets the values if `expand` is set, and else the bodies as they are stored, each from
 * a whole word on. Returns how many locations it covered, and in `summary` the rows, the columns, the words used,
 * whether any matrix was compressed, and whether the buffer ran out. The caller has marked every one as declined. */
KERNEL(read_matrices, const char *names; const int64_t *offsets; const int64_t *lengths; int64_t count; float *buffer;
       int64_t room; int64_t max_values; int64_t expand; void *table; int64_t *sizes; uint8_t *declined;
       int64_t *summary;) {
    LocationReader reader = location_reader(a->names, a->offsets, a->lengths);
    int64_t done = 0, rows = 0, width = 0, used = 0, any_compressed = false, is_full = false;
    for (; done < a->count; done++) {
        const Stored stored = next_location(&reader);
        Matrix *entry = (Matrix *)a->table + done, matrix;
        *entry = (Matrix){ABSENT, .first = rows * width};

        uint8_t head[MAX_HEADER_BYTES];
        const int64_t length = min64(stored.length, MAX_HEADER_BYTES);
        int64_t columns;
        if (!fetch(&stored, 0, length, head)) continue;
        const int header = parse_matrix_header(head, length, &matrix, &columns);
        if (header <= 0 || matrix.form == DM || !matrix.rows) continue;
        const int64_t size = body_bytes(matrix.form, matrix.rows, columns), values = matrix.rows * columns;
        const int64_t words = a->expand ? values : (size + 3) / 4;
        if (header + size > stored.length || max64(values, words) > a->max_values) continue;
        if ((rows && columns != width) || entry->first + values > a->max_values) break;
        if ((is_full = used + words > a->room)) break;

        float *out = a->buffer + used;
        const bool is_read = matrix.form == FM || !a->expand ? fetch(&stored, header, size, (uint8_t *)out)
                                                             : fetch_expanded(&stored, header, &matrix, columns, out);
        if (!is_read) continue;
        matrix.first = entry->first, matrix.body = 4 * used;
        *entry = matrix, a->sizes[done] = matrix.rows, a->declined[done] = false;
        rows += matrix.rows, width = columns, used += words, any_compressed |= matrix.form != FM;
    }
    close_locations(&reader);
    a->summary[0] = rows, a->summary[1] = width, a->summary[2] = used, a->summary[3] = any_compressed;
    a->summary[4] = is_full;
    return done;
}
