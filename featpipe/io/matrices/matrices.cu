/* Kaldi's compression on the GPU, with the bytes that quantise.c gives. A body may start at any byte of `data`. */
#include "../../backends/cuda/common.cuh"

/* CuPy compiles every kernel to flush subnormal floats to zero, which the CPU does not. These operations keep them. */
struct Real {
    float value;

    Real() = default;
    INLINE Real(float x) : value(x) {}
    INLINE explicit Real(double x) { asm("cvt.rn.f32.f64 %0, %1;" : "=f"(value) : "d"(x)); }
    INLINE explicit operator double() const { double x; asm("cvt.f64.f32 %0, %1;" : "=d"(x) : "f"(value)); return x; }
};
INLINE Real operator+(Real a, Real b) { asm("add.rn.f32 %0, %0, %1;" : "+f"(a.value) : "f"(b.value)); return a; }
INLINE Real operator-(Real a, Real b) { asm("sub.rn.f32 %0, %0, %1;" : "+f"(a.value) : "f"(b.value)); return a; }
INLINE Real operator*(Real a, Real b) { asm("mul.rn.f32 %0, %0, %1;" : "+f"(a.value) : "f"(b.value)); return a; }
INLINE Real operator/(Real a, Real b) { asm("div.rn.f32 %0, %0, %1;" : "+f"(a.value) : "f"(b.value)); return a; }
INLINE bool operator<(Real a, Real b) {
    uint32_t is_less;
    asm("set.lt.u32.f32 %0, %1, %2;" : "=r"(is_less) : "f"(a.value), "f"(b.value));
    return is_less;
}

#include "compression.h"

constexpr int THREADS = 256, TILE_VALUES = 4096, GROUP_COLUMNS = THREADS / 32; /* As in layout.py */

/* The values of one matrix that a block takes. Matrix i owns the blocks from first / TILE_VALUES + i on, which are
 * enough for it, so some tiles are empty. */
struct ValueTile {
    int index, size;
    int64_t start; /* Within the matrix */

    INLINE ValueTile(const Matrix *table, int count, int columns) {
        index = last_where(count, [&](int i) { return table[i].first / TILE_VALUES + i <= blockIdx.x; });
        start = (blockIdx.x - index - table[index].first / TILE_VALUES) * TILE_VALUES;
        size = max64(0, min64(TILE_VALUES, table[index].rows * columns - start));
    }
};

/* Each thread makes aligned words out of two neighbouring floats. The bytes that it spoils before and after a body
 * belong to a header or a key, which the host writes later. */
extern "C" __global__ void copy_plain(const Matrix *table, int count, int columns, const float *values, uint8_t *data) {
    const ValueTile tile(table, count, columns);
    if (!tile.size) return;
    const Matrix matrix = table[tile.index];
    const uint32_t *from = (const uint32_t *)values + matrix.first + tile.start;
    uint32_t *to = (uint32_t *)data + matrix.body / 4 + tile.start;
    const int shift = 8 * (matrix.body % 4);
#pragma unroll 4
    for (int i = threadIdx.x; i < tile.size; i += THREADS)
        to[i] = __funnelshift_l(tile.start + i ? from[i - 1] : 0, from[i], shift);
    if (shift && !threadIdx.x && tile.start + tile.size == matrix.rows * columns)
        to[tile.size] = from[tile.size - 1] >> (32 - shift);
}

extern "C" __global__ void find_extremes(Matrix *table, int count, int columns, const float *values) {
    const ValueTile tile(table, count, columns);
    if (!tile.size) return;
    Matrix &matrix = table[tile.index];
    const int32_t *from = (const int32_t *)values + matrix.first + tile.start;
    int32_t lowest = 0x7fffffff, highest = ~lowest;
#pragma unroll 8
    for (int i = threadIdx.x; i < tile.size; i += THREADS) {
        const int32_t x = ordered(from[i]);
        lowest = min(lowest, x), highest = max(highest, x);
    }
    for (int step = 16; step; step /= 2) {
        lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, step));
        highest = max(highest, __shfl_xor_sync(ALL_LANES, highest, step));
    }
    if (threadIdx.x % 32 == 0) atomicMin(&matrix.lowest, lowest), atomicMax(&matrix.highest, highest);
}

/* Kaldi adds 0.499 in double and truncates. A sum in float would round, so this looks at the fraction instead. */
INLINE int even_code(Real x, const Matrix &matrix, float top) {
    const float place = __saturatef(((x - matrix.least) / matrix.span).value) * top;
    return (int)place + (place - truncf(place) > 0.501f);
}

extern "C" __global__ void compress_even(const Matrix *table, int count, int columns, const float *values,
                                         uint8_t *data) {
    const ValueTile tile(table, count, columns);
    Matrix matrix = table[tile.index];
    if (!tile.size || matrix.form == CM || !settle_range(&matrix)) return;
    const int width = matrix.form == CM2 ? 2 : 1;
    const float *from = values + matrix.first + tile.start;
    uint8_t *to = data + matrix.body + width * tile.start;
#pragma unroll 4
    for (int i = threadIdx.x; i < tile.size; i += THREADS) {
        const int code = even_code(from[i], matrix, width == 2 ? 65535 : 255);
        to[width * i] = code;
        if (width == 2) to[2 * i + 1] = code >> 8;
    }
}

/* A warp finds which of 256 bins holds the value of the given rank, and changes `rank` to that within the bin. */
INLINE int find_bin(const int *counts, int &rank) {
    const int lane = threadIdx.x % 32;
    int own = 0, bin = 8 * lane;
    for (int i = 0; i < 8; i++) own += counts[bin + i];
    int through = own;
    for (int step = 1; step < 32; step *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, through, step);
        if (lane >= step) through += earlier;
    }
    const int holder = __ffs(__ballot_sync(ALL_LANES, rank < through)) - 1;
    rank -= through - own;
    if (lane == holder)
        while (rank >= counts[bin]) rank -= counts[bin++];
    rank = __shfl_sync(ALL_LANES, rank, holder);
    return __shfl_sync(ALL_LANES, bin, holder);
}

INLINE int column_code(Real x, const Real levels[4]) {
    const int k = x < levels[1] ? 0 : x < levels[2] ? 1 : 2;
    const Real low = k == 0 ? levels[0] : k == 1 ? levels[1] : levels[2];
    const Real high = k == 0 ? levels[1] : k == 1 ? levels[2] : levels[3];
    const float steps = steps_in(k), place = ((x - low) / (high - low)).value * steps;
    if (!(place < 2147483648.0f)) return knot(k); /* Two marks can round to one float. */
    /* With the float just below a half, the sum truncates as an exact sum with a half would. */
    return knot(k) + (int)(fminf(fmaxf(place, 0), steps) + 0.49999997f);
}

/* Visits a thread's rows of its column, in tiles of THREADS rows. A tile's loads are all under way before the first is
 * used. `visit` gets the value and the row within the tile, and `after_tile` the tile's first row. */
template <class Visit, class After>
INLINE void for_rows(const float *column, int64_t rows, int columns, Visit visit, After after_tile) {
    constexpr int STEP = THREADS / GROUP_COLUMNS, EACH = THREADS / STEP;
    const int first = threadIdx.x / GROUP_COLUMNS;
    for (int64_t top = 0; top < rows; top += THREADS) {
        const int height = min64(THREADS, rows - top);
        const float *from = column + top * columns;
        float x[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++) x[i] = from[min(first + i * STEP, height - 1) * columns];
#pragma unroll
        for (int i = 0; i < EACH; i++)
            if (first + i * STEP < height) visit(x[i], first + i * STEP);
        after_tile(top);
    }
}

/* A block takes eight columns of one matrix, and reads them three times, across the rows. A histogram of the high bytes
 * of the 16-bit codes, and then one of the low bytes in the right bins, give the quartiles without a sort. The third
 * pass makes the 8-bit codes. Between passes, and to write, each warp takes one column. */
extern "C" __global__ void compress_columns(const Matrix *table, int columns, const float *values, uint8_t *data) {
    const int groups = (columns + GROUP_COLUMNS - 1) / GROUP_COLUMNS, left = blockIdx.x % groups * GROUP_COLUMNS;
    Matrix matrix = table[blockIdx.x / groups];
    if (matrix.form != CM || !settle_range(&matrix)) return;
    const int own = threadIdx.x % GROUP_COLUMNS, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const float *column = values + matrix.first + min(left + own, columns - 1);
    const auto nothing = [](int64_t) {};

    __shared__ int counts[GROUP_COLUMNS][3][256 + 1], marks[GROUP_COLUMNS][4];
    __shared__ uint8_t codes[GROUP_COLUMNS][THREADS + 4];
    for (int i = lane; i < 256; i += 32) counts[warp][0][i] = counts[warp][1][i] = counts[warp][2][i] = 0;
    if (!lane) marks[warp][0] = 65535, marks[warp][3] = 0;
    __syncthreads();

    int lowest = 65535, highest = 0;
    for_rows(column, matrix.rows, columns, [&](float x, int) {
        const int code = even_code(x, matrix, 65535);
        lowest = min(lowest, code), highest = max(highest, code);
        atomicAdd(&counts[own][0][code >> 8], 1);
    }, nothing);
    atomicMin(&marks[own][0], lowest), atomicMax(&marks[own][3], highest);
    __syncthreads();
    int ranks[2], bins[2];
    for (int k = 0; k < 2; k++) {
        ranks[k] = quartile_rank(matrix.rows, k), bins[k] = find_bin(counts[warp][0], ranks[k]);
        if (!lane) marks[warp][1 + k] = bins[k];
    }
    __syncthreads();

    const int lower = marks[own][1], upper = marks[own][2];
    for_rows(column, matrix.rows, columns, [&](float x, int) {
        const int code = even_code(x, matrix, 65535);
        if (code >> 8 == lower) atomicAdd(&counts[own][1][code & 255], 1);
        if (code >> 8 == upper) atomicAdd(&counts[own][2][code & 255], 1);
    }, nothing);
    __syncthreads();
    for (int k = 0; k < 2; k++) bins[k] = 256 * bins[k] + find_bin(counts[warp][1 + k], ranks[k]);
    if (!lane) marks[warp][1] = bins[0], marks[warp][2] = bins[1], spread_marks(marks[warp], matrix.rows);
    __syncthreads();

    const bool is_real = left + warp < columns; /* The last group may have spare warps. */
    uint8_t *body = data + matrix.body, *to = body + MARK_BYTES * columns + (left + warp) * matrix.rows;
    if (is_real && lane < MARK_BYTES) body[MARK_BYTES * (left + warp) + lane] = marks[warp][lane / 2] >> 8 * (lane % 2);
    Real levels[4];
    for (int k = 0; k < 4; k++) levels[k] = level(marks[own][k], matrix.least, matrix.span);
    for_rows(column, matrix.rows, columns, [&](float x, int row) { codes[own][row] = column_code(x, levels); },
             [&](int64_t top) {
                 __syncthreads();
                 const int height = is_real ? min64(THREADS, matrix.rows - top) : 0;
                 for (int row = lane; row < height; row += 32) to[top + row] = codes[warp][row];
                 __syncthreads();
             });
}

/* A thread makes one value at a time, in the order of the rows. The codes of CM run the other way, and the cache holds
 * them between the rows of a tile. Here each body starts at a whole word of `bodies`. */
extern "C" __global__ void expand(const Matrix *table, int count, int columns, float *values, const void *bodies) {
    const ValueTile tile(table, count, columns);
    const Matrix matrix = table[tile.index];
    const uint8_t *bytes = (const uint8_t *)bodies + matrix.body;
    const uint16_t *shorts = (const uint16_t *)bytes;
    float *to = values + matrix.first + tile.start;
    if (matrix.form != CM) {
        const Real step = even_step(matrix.form, matrix.span);
        for (int i = threadIdx.x; i < tile.size; i += THREADS) {
            const int64_t at = tile.start + i;
            if (matrix.form == FM) to[i] = ((const float *)bytes)[at];
            else to[i] = (matrix.least + step * (float)(matrix.form == CM2 ? shorts[at] : bytes[at])).value;
        }
        return;
    }
    const int64_t top = tile.start / columns;
    const uint32_t skipped = tile.start - top * columns;
    const uint8_t *codes = bytes + MARK_BYTES * columns + top;
#pragma unroll 4
    for (int i = threadIdx.x; i < tile.size; i += THREADS) {
        const uint32_t row = (skipped + i) / columns, column = skipped + i - row * columns;
        const int code = codes[column * matrix.rows + row], k = (code > knot(1)) + (code > knot(2));
        const uint16_t *marks = shorts + 4 * column + k;
        const Real low = level(marks[0], matrix.least, matrix.span), high = level(marks[1], matrix.least, matrix.span);
        to[i] = between(low, high, k, code).value;
    }
}
