/* For kernels that memory bounds. A thread takes a strip: a few consecutive output rows of one column. It finds its
 * item once, and has all of its loads in flight together. Neighbouring threads take neighbouring columns. */
#include "common.cuh"

constexpr int STRIP_ROWS = 16; /* As in strips.py */

struct Strip {
    int item, column;
    int rows;    /* At most STRIP_ROWS. Zero or less for a thread with nothing to do. */
    int64_t row; /* The first, within the item's output */

    INLINE Strip(const Item *items, int count, int64_t tiles, int width) : rows(0) {
        const int64_t number = thread_index() / width;
        if (number >= tiles) return;
        const Tile tile = find_tile<&Item::out_start>(items, count, number, STRIP_ROWS);
        item = tile.item, column = thread_index() - number * width, row = tile.number * STRIP_ROWS;
        rows = min64(STRIP_ROWS, items[item].out_size - row);
    }

    /* Writes value(i) for each row i, from `out` on, `pitch` floats apart. */
    template <class Value> INLINE void store(float *out, int pitch, Value value) const {
#pragma unroll
        for (int i = 0; i < STRIP_ROWS; i++, out += pitch)
            if (i < rows) __stcs(out, value(i));
    }
};
