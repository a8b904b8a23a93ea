/* A matrix product whose left side is spliced as it is read. A warp takes a tile of one item's rows: LANES_ACROSS lanes
 * share each row, and a thread holds ROWS x COLUMNS sums. Both sides come from L1, where neighbouring frames overlap.
 * Each value is summed in order, so its bits do not depend on these sizes. */
#include "common.cuh"

#ifndef ROWS
#define ROWS 8
#define COLUMNS 5
#define OUT_DIM 40 /* As a constant, it spares each weight's load an address and a test. */
#define VECTOR 4 /* Input values in one load. It divides `dim`, and the input is aligned to it. */
#endif
constexpr int LANES_ACROSS = 8, LANES_DOWN = 4, TILE_ROWS = LANES_DOWN * ROWS, LOADS_TOGETHER = 4 / VECTOR;
constexpr int PANELS = (OUT_DIM + LANES_ACROSS * COLUMNS - 1) / (LANES_ACROSS * COLUMNS);

struct alignas(4 * VECTOR) Values {
    float at[VECTOR];
};

/* `matrices` has (height, OUT_DIM) for each slot if `by_slot`, else once. A row past `width * dim` is the offset. */
extern "C" __global__ void __launch_bounds__(128, 3)
transform(const Item *items, int count, int64_t tiles, const float *__restrict__ data,
          const float *__restrict__ history, int kept, int dim, int first, int width,
          const float *__restrict__ matrices, int height, bool by_slot, float *__restrict__ out) {
    const int lane = threadIdx.x % 32;
    const int64_t warp = thread_index() / 32;
    if (warp / PANELS >= tiles) return;
    const Tile tile = find_tile<&Item::out_start>(items, count, warp / PANELS, TILE_ROWS);
    const Item item = items[tile.item];
    const int64_t row = tile.number * TILE_ROWS + lane / LANES_ACROSS;
    const int column = warp % PANELS * LANES_ACROSS * COLUMNS + lane % LANES_ACROSS;
    if (row >= item.out_size) return;
    const Rows<float> input(item, data, history, kept, dim);
    const float *weights = matrices + (by_slot ? item.slot * height * OUT_DIM : 0) + column;
    auto weight = [&](int j) { return column + j * LANES_ACROSS < OUT_DIM ? __ldg(weights + j * LANES_ACROSS) : 0; };

    float sums[ROWS][COLUMNS] = {};
    for (int neighbour = 0; neighbour < width; neighbour++) {
        const Values *frames[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            frames[i] = (const Values *)input.clamped_row(item.done + row + i * LANES_DOWN + first + neighbour);
#pragma unroll LOADS_TOGETHER
        for (int at = 0; at < dim / VECTOR; at++) {
            Values x[ROWS];
#pragma unroll
            for (int i = 0; i < ROWS; i++) x[i] = frames[i][at];
#pragma unroll
            for (int k = 0; k < VECTOR; k++, weights += OUT_DIM) {
#pragma unroll
                for (int j = 0; j < COLUMNS; j++) {
                    const float w = weight(j);
#pragma unroll
                    for (int i = 0; i < ROWS; i++) sums[i][j] = fmaf(x[i].at[k], w, sums[i][j]);
                }
            }
        }
    }

    const bool has_offset = height > width * dim;
    out += (item.out_start + row) * OUT_DIM + column;
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) {
        const float offset = has_offset ? weight(j) : 0;
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            if (row + i * LANES_DOWN < item.out_size && column + j * LANES_ACROSS < OUT_DIM)
                out[i * LANES_DOWN * OUT_DIM + j * LANES_ACROSS] = sums[i][j] + offset;
    }
}
