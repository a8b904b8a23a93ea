#include "common.cuh"

/* A thread for each value of the output. */
extern "C" __global__ void select_columns(const float *data, int64_t rows, int dim, const int32_t *columns, int width,
                                          float *out) {
    const int64_t place = thread_index(), row = place / width;
    if (row < rows) out[place] = data[row * dim + columns[place - row * width]];
}
