/* The banded product of panels.py. A warp takes one panel of a tile of rows. It brings their input into shared memory
 * 32 samples at a time; then 8 lanes share each row, and a thread holds ROWS x 4 sums, each taken in order. */
#include "common.cuh"

constexpr int WARPS = 4, PANEL = 32, ROWS = 8, TILE_ROWS = 4 * ROWS;
constexpr int PITCH = 36; /* Floats. The four rows that are read together then lie in different banks. */

/* One with no span copies. The last two say where its own `starts` and `weights` begin. */
struct Filter { int inputs, outputs, panels, span, first_start, first_weight; };

/* An item has a warp for each `share` of its output, and `spare` more. Without `params`, all take the first filter. */
extern "C" __global__ void __launch_bounds__(32 * WARPS, 4)
resample(const Item *items, int count, int share, int spare, const double *params, const SAMPLE *data,
         const float *history, int kept, float gain, const Filter *filters, const int64_t *starts, const float *weights,
         float *out) {
    __shared__ __align__(16) float staged[WARPS][TILE_ROWS][PITCH];
    const Tile tile = find_tile<&Item::out_start>(items, count, thread_index() / 32, share, spare);
    const Item item = items[tile.item];
    const Filter filter = filters[params ? (int)params[tile.item] : 0];
    const int inputs = filter.inputs, outputs = filter.outputs, span = filter.span;
    const int panel = (int)tile.number % filter.panels, lane = threadIdx.x % 32, down = lane / 8, across = lane % 8;
    const int64_t row = item.done / outputs + (int64_t)((int)tile.number / filter.panels) * TILE_ROWS;
    const int64_t stop = item.done + item.out_size;
    if (!item.out_size || row * outputs + panel * PANEL >= stop) return;

    const Rows<SAMPLE> input(item, data, history, kept, 1, gain);
    if (!span) {
#pragma unroll 8
        for (int64_t i = 0, t = row * PANEL + lane; i < TILE_ROWS; i++, t += PANEL) {
            const float x = t >= input.seen && t < input.length ? __ldg(input.chunk + (t - input.seen)) * gain : 0;
            if (t >= item.done && t < stop) out[item.out_start + t - item.done] = x;
        }
        return;
    }
    starts += filter.first_start, weights += filter.first_weight;
    const int64_t oldest = max64(input.seen - kept, 0);
    const float4 *taps = (const float4 *)(weights + (int64_t)panel * span * PANEL) + across;
    float(*samples)[PITCH] = staged[threadIdx.x / 32];
    float sums[ROWS][4] = {};
    for (int64_t at = row * inputs + starts[panel], end = at + span; at < end; at += 32) {
        if (at >= input.seen && at + (int64_t)(TILE_ROWS - 1) * inputs + 32 <= input.length) {
            const SAMPLE *from = input.chunk + (at - input.seen) + lane;
#pragma unroll
            for (int i = 0; i < TILE_ROWS; i++) samples[i][lane] = __ldg(from + i * inputs) * gain;
        } else {
#pragma unroll 4
            for (int i = 0; i < TILE_ROWS; i++) {
                const int64_t t = at + (int64_t)i * inputs + lane;
                samples[i][lane] = t >= oldest && t < input.length ? input.at(t) : 0;
            }
        }
        __syncwarp();
#pragma unroll 2
        for (int k = 0; k < 32; k += 4, taps += PANEL) {
            const float4 w[4] = {__ldg(taps), __ldg(taps + 8), __ldg(taps + 16), __ldg(taps + 24)};
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                const float4 four = *(const float4 *)&samples[4 * i + down][k];
                const float x[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
                for (int n = 0; n < 4; n++) {
                    sums[i][0] = fmaf(w[n].x, x[n], sums[i][0]), sums[i][1] = fmaf(w[n].y, x[n], sums[i][1]);
                    sums[i][2] = fmaf(w[n].z, x[n], sums[i][2]), sums[i][3] = fmaf(w[n].w, x[n], sums[i][3]);
                }
            }
        }
        __syncwarp();
    }

    const int column = panel * PANEL + 4 * across;
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const int64_t t = (row + 4 * i + down) * outputs + column;
#pragma unroll
        for (int j = 0; j < 4; j++)
            if (column + j < outputs && t + j >= item.done && t + j < stop)
                out[item.out_start + t + j - item.done] = sums[i][j];
    }
}
