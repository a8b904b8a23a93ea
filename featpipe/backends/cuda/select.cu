#include "common.cuh"

/* A thread for each value of the output. */
extern "C" __global__ void select_columns(const float *data, int64_t rows, int dim, const int32_t *columns, int width,
                                          float *out) {
    const int64_t at = thread_index(), row = at / width;
    if (row < rows) out[at] = data[row * dim + columns[at - row * width]];
}
