/* The host's part in encoding a batch. `offsets` has three rows: where each entry starts, has its value, and ends. */
#include "matrix_header.h"

/* Fills `table` and `offsets`, and returns the bytes of all entries, or -1 if a key or the sizes are wrong. `labels`
 * holds each key with a space. A matrix of up to `few_rows` gets the short form. A `span` of 0 fixes no range. */
KERNEL(plan_entries, const void *labels; int64_t label_bytes; const int64_t *sizes; const uint8_t *keep; int64_t count;
       int64_t total_rows; int64_t columns; int64_t few_rows; int64_t short_form; int64_t long_form; double least;
       double span; void *table; int64_t *offsets;) {
    int64_t at = 0, row = 0, read = 0;
    for (int64_t i = 0; i < a->count; row += a->sizes[i++]) {
        const int key = parse_key((const uint8_t *)a->labels + read, a->label_bytes - read);
        if (key <= 0 || a->sizes[i] < 0 || a->sizes[i] > INT32_MAX) return -1;
        read += key + 1;
        Matrix *matrix = (Matrix *)a->table + i;
        *matrix = (Matrix){ABSENT, 0, row * a->columns, 0, INT32_MAX, INT32_MIN, a->least, a->span};
        a->offsets[i] = a->offsets[a->count + i] = at;
        if (a->keep[i]) {
            matrix->rows = a->columns ? a->sizes[i] : 0;
            /* Kaldi cannot read past the empty compressed matrix that it writes itself, so an empty one is plain. */
            matrix->form = !matrix->rows ? FM : matrix->rows <= a->few_rows ? a->short_form : a->long_form;
            a->offsets[a->count + i] = at + key + 1;
            matrix->body = at + key + 1 + header_bytes(matrix->form);
            at = matrix->body + body_bytes(matrix->form, matrix->rows, a->columns);
        }
        a->offsets[2 * a->count + i] = at;
    }
    return read == a->label_bytes && row == a->total_rows ? at : -1;
}

/* Writes the keys and headers, and the bodies too if it is given the `values`. Sets the least and the greatest value
 * of each matrix that is compressed, and marks those that cannot be. */
KERNEL(finish_entries, const void *labels; void *table; const int64_t *offsets; int64_t count; int64_t columns;
       const float *values; uint8_t *data; uint8_t *failed; float *extremes;) {
    const char *label = a->labels;
    for (int64_t i = 0; i < a->count; i++, label = strchr(label, ' ') + 1) {
        Matrix *matrix = (Matrix *)a->table + i;
        const float *values = a->values ? a->values + matrix->first : NULL;
        a->failed[i] = false;
        if (matrix->form == ABSENT) continue;
        if (matrix->form == FM) {
            if (values) memcpy(a->data + matrix->body, values, body_bytes(FM, matrix->rows, a->columns));
        } else {
            if (values) find_extremes(matrix, a->columns, values);
            if (!settle_range(matrix)) {
                a->failed[i] = true;
                continue;
            }
            if (values && !compress_body(matrix, a->columns, values, a->data + matrix->body)) return KERNEL_NO_MEMORY;
            a->extremes[2 * i] = value_of(matrix->lowest), a->extremes[2 * i + 1] = value_of(matrix->highest);
        }
        const int64_t start = a->offsets[i], value = a->offsets[a->count + i];
        memcpy(a->data + start, label, value - start);
        write_matrix_header(a->data + value, matrix, a->columns);
    }
    return 0;
}
