#include "common.cuh"

/* A thread for each few values of the branch, which has `dim` of the output's `out_dim` columns. */
extern "C" __global__ void paste_branch(const Item *items, int count, int64_t rows, int dim, const float *data,
                                        const float *history, int kept, int first_column, int out_dim, float *out) {
    for_each(items, count, rows, dim, [&](int index, int64_t row, int column, int64_t) {
        const Item &item = items[index];
        const Rows<float> input(item, data, history, kept, dim);
        out[(item.out_start + row) * out_dim + first_column + column] = input.at(item.done + row, column);
    });
}
