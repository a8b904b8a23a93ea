/* Reads the headers of many values in one call. See headers.py. */
#include "audio/recording.h"
#include "matrices/matrix_header.h"

KERNEL(measure_plain_matrices, const char *names; const int64_t *offsets; const int64_t *lengths; int64_t count;
       int64_t *shapes;) {
    PlaceReader reader = place_reader(a->names, a->offsets, a->lengths);
    for (int64_t i = 0; i < a->count; i++) {
        const Stored stored = next_place(&reader);
        uint8_t head[PLAIN_HEADER_BYTES];
        Matrix matrix;
        int64_t columns;
        if (!fetch(&stored, 0, sizeof head, head) || parse_matrix_header(head, sizeof head, &matrix, &columns) <= 0)
            continue;
        if (matrix.form == FM && PLAIN_HEADER_BYTES + body_bytes(FM, matrix.rows, columns) <= stored.length)
            a->shapes[2 * i] = matrix.rows, a->shapes[2 * i + 1] = columns;
    }
    close_places(&reader);
    return 0;
}

KERNEL(measure_wavs, const char *names; const int64_t *offsets; const int64_t *lengths; int64_t count;
       double *seconds;) {
    PlaceReader reader = place_reader(a->names, a->offsets, a->lengths);
    for (int64_t i = 0; i < a->count; i++) {
        const Stored stored = next_place(&reader);
        Recording wav = {stored, .in_archive = stored.start > 0 && a->lengths[i] < 0};
        if (!stored.length || !fetch(&stored, 0, min64(stored.length, HEAD_BYTES), wav.head)) continue;
        if (open_wav(&wav) && wav.rate >= 1 && wav.rate <= MAX_SAMPLE_RATE && wav.channels <= MAX_CHANNELS)
            a->seconds[i] = (double)wav.length / wav.rate;
    }
    close_places(&reader);
    return 0;
}
