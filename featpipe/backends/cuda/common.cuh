/* What the kernels share: finding a thread's item, and that item's rows. NVRTC has no system headers. */
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#include "../item.h"

#define INLINE __device__ __forceinline__
#ifndef SAMPLE
#define SAMPLE float /* The type of a kernel's input: int16_t or float */
#endif

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int ELEMENTS_PER_THREAD = 8; /* Of for_each; runtime.py has the same number. */

INLINE int64_t thread_index() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }

/* Every lane gets the combination of all 32, taken in a fixed order. */
template <class Value, class Combine> INLINE Value across_warp(Value x, Combine combine) {
    for (int step = 16; step; step /= 2) x = combine(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}
template <class Value> INLINE Value warp_sum(Value x) { return across_warp(x, [](Value a, Value b) { return a + b; }); }
INLINE float warp_max(float x) { return across_warp(x, [](float a, float b) { return fmaxf(a, b); }); }

/* The last index below `count` that passes `test`. Index 0 passes, and none does after the first that fails. */
template <class Test> INLINE int last_where(int count, Test test) {
    int low = 0;
    while (count > 1) {
        int half = count / 2;
        if (test(low + half)) low += half;
        count -= half;
    }
    return low;
}

/* The item that holds `row` of the packed input (with &Item::start) or output (&Item::out_start). */
template <int64_t Item::*START = &Item::out_start> INLINE int item_of_row(const Item *items, int count, int64_t row) {
    return last_where(count, [&](int index) { return items[index].*START <= row; });
}

/* Items are cut into tiles with no table of them: item i owns the tile numbers from start / length + spare * i, which
 * are at least size / length + spare. So there are rows / length + spare * count in all, and some hold no rows. */
struct Tile {
    int item;
    int64_t number; /* Within the item */
};

template <int64_t Item::*START = &Item::start>
INLINE Tile find_tile(const Item *items, int count, int64_t tile, int64_t length, int spare = 1) {
    int item = last_where(count, [&](int i) { return items[i].*START < (tile - spare * i + 1) * length; });
    return {item, tile - spare * item - items[item].*START / length};
}

/* This warp's tile of output rows of one item. Launch rows / TILE_LENGTH + items warps. */
template <int TILE_LENGTH> struct WarpTile {
    int index, count; /* Of the item, and of the rows, which may be none */
    int64_t first;    /* Its position in the utterance */
    Item item;

    INLINE WarpTile(const Item *items, int items_count) {
        const Tile tile = find_tile<&Item::out_start>(items, items_count, thread_index() / 32, TILE_LENGTH);
        index = tile.item, item = items[index], first = item.done + tile.number * TILE_LENGTH;
        count = max64(0, min64(TILE_LENGTH, item.out_size - tile.number * TILE_LENGTH));
    }
};

/* Calls visit(item's index, row within the item, column, index in the packed array) for each element of `rows` packed
 * rows. A block takes a contiguous run, so a thread searches once and then walks forward. */
template <int64_t Item::*START = &Item::out_start, class Visit>
INLINE void for_each(const Item *items, int count, int64_t rows, int width, Visit visit) {
    int64_t element = (int64_t)blockIdx.x * blockDim.x * ELEMENTS_PER_THREAD + threadIdx.x, row = element / width;
    int column = element - row * width, index = item_of_row<START>(items, count, row);
    int more_rows = blockDim.x / width, more_columns = blockDim.x % width;
    for (int i = 0; i < ELEMENTS_PER_THREAD && row < rows; i++) {
        while (index + 1 < count && items[index + 1].*START <= row) index++;
        visit(index, row - items[index].*START, column, element);
        element += blockDim.x, row += more_rows, column += more_columns;
        if (column >= width) column -= width, row++;
    }
}

/* An utterance's input so far, by position: the chunk, and before it the ring of `kept` rows. */
template <class Value> struct Rows {
    const Value *chunk;
    const float *ring;
    int64_t seen, length;
    int kept, dim, next_in_ring;
    float gain;

    INLINE Rows(const Item &item, const Value *data, const float *history, int kept, int dim, float gain = 1)
        : chunk(data + item.start * dim), ring(history + item.slot * kept * dim), seen(item.seen),
          length(item.seen + item.size), kept(kept), dim(dim), next_in_ring(kept ? item.seen % kept : 0), gain(gain) {}

    INLINE float at(int64_t t, int column = 0) const {
        return t >= seen ? chunk[(t - seen) * dim + column] * gain : ring[t % kept * dim + column];
    }
    INLINE float clamped(int64_t t, int column) const { return at(max64(0, min64(t, length - 1)), column); }

    /* For frames, which have no gain: where row `t` lies, and how many rows follow one another in memory from there. */
    INLINE const float *row(int64_t t) const { return t >= seen ? chunk + (t - seen) * dim : ring + in_ring(t) * dim; }
    INLINE const float *clamped_row(int64_t t) const { return row(max64(0, min64(t, length - 1))); }
    INLINE int64_t contiguous(int64_t t) const { return t >= seen ? length - t : min64(seen - t, kept - in_ring(t)); }

    /* t % kept, for a row that the ring holds, with no division for each row */
    INLINE int64_t in_ring(int64_t t) const {
        const int row = next_in_ring - (int)(seen - t);
        return row < 0 ? row + kept : row;
    }
};
