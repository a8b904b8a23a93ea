/* A matrix product in tiles that fill the registers. Each value is summed in order, whichever tile it falls in. */
#include "chunks.h"

enum {
    TILE_ROWS = LANES == 16 ? 8 : 4,
    TILE_VECTORS = 3,
    BLOCK_ROWS = 32, /* These stay in the cache while the panels pass over them. */
};

/* A panel is the matrix's columns for one tile. No panel has one vector if two can share four. */
INLINE int panel_vectors(int64_t columns_left) {
    int64_t vectors = vectors_for(columns_left);
    return vectors == TILE_VECTORS + 1 ? 2 : min64(vectors, TILE_VECTORS);
}

/* Lays the panels out one after another, each as a row of offsets and then `dim` rows of weights. */
static void pack(const float *matrix, int64_t dim, bool has_offset, int64_t out_dim, vfloat *panels) {
    for (int64_t at = 0, end; at < out_dim; at = end) {
        end = at + panel_vectors(out_dim - at) * LANES;
        for (int64_t column = at; column < end; column += LANES)
            *panels++ = has_offset ? load_first(matrix + dim * out_dim + column, out_dim - column) : splat(0);
        for (int64_t k = 0; k < dim; k++)
            for (int64_t column = at; column < end; column += LANES)
                *panels++ = load_first(matrix + k * out_dim + column, out_dim - column);
    }
}

/* Rows of `dim` values start `pitch` apart, so spliced rows overlap in memory. */
INLINE void multiply(int vectors, const float *x, int64_t rows, int64_t pitch, int64_t dim, const vfloat *panel,
                     float *out, int64_t out_dim, int64_t columns) {
    for (; rows > 0; rows -= TILE_ROWS, x += TILE_ROWS * pitch, out += TILE_ROWS * out_dim) {
        vfloat sums[TILE_ROWS][TILE_VECTORS];
        const float *inputs[TILE_ROWS];
        UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
            inputs[row] = x + min64(row, rows - 1) * pitch;
            UNROLLED for (int i = 0; i < vectors; i++) sums[row][i] = panel[i];
        }
        for (int64_t k = 0; k < dim; k++) {
            prefetch_ahead(x + k * TILE_ROWS); /* Over the loop, this covers as many values as a tile has. */
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                UNROLLED for (int i = 0; i < vectors; i++)
                    sums[row][i] = fmadd(splat(inputs[row][k]), panel[(k + 1) * vectors + i], sums[row][i]);
        }
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            UNROLLED for (int i = 0; i < vectors; i++)
                if (row < rows) store_first(out + row * out_dim + i * LANES, sums[row][i], columns - i * LANES);
    }
}

/* `count` frames from `position`, clamped to the utterance: where they lie in the chunk, or else copied to `room`. */
static const float *frames_from(const Chunks *chunks, const Item *item, int64_t position, int64_t count, float *room) {
    if (position >= item->seen && position + count <= item->seen + item->size) return row_at(chunks, item, position);
    for (int64_t i = 0; i < count; i++)
        memcpy(room + i * chunks->dim, row_at(chunks, item, clamped(item, position + i)), chunks->dim * sizeof(float));
    return room;
}

/* A slot's matrix comes after `matrix_stride` floats for each earlier slot. */
KERNEL(transform, CHUNKS int64_t first; int64_t width; const float *matrices; int64_t matrix_stride;
       int64_t has_offset; float *out; int64_t out_dim;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->width * a->dim, out_dim = a->out_dim, matrix_vectors = (dim + 1) * vectors_for(out_dim);
    vfloat *panels = allocate_vectors(matrix_vectors + vectors_for((BLOCK_ROWS + a->width) * a->dim));
    if (!panels) return KERNEL_NO_MEMORY;
    float *room = (float *)(panels + matrix_vectors);
    const float *packed = NULL;
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        const float *matrix = a->matrices + item->slot * a->matrix_stride;
        if (item->out_size && matrix != packed) pack(packed = matrix, dim, a->has_offset, out_dim, panels);
        for (int64_t row = 0; row < item->out_size; row += BLOCK_ROWS) {
            int64_t rows = min64(BLOCK_ROWS, item->out_size - row);
            const float *x = frames_from(&chunks, item, item->done + row + a->first, rows + a->width - 1, room);
            for (int64_t at = 0, vectors; at < out_dim; at += vectors * LANES) {
                const vfloat *panel = panels + at / LANES * (dim + 1);
                float *out = a->out + (item->out_start + row) * out_dim + at;
                switch (vectors = panel_vectors(out_dim - at)) {
                case 1: multiply(1, x, rows, a->dim, dim, panel, out, out_dim, out_dim - at); break;
                case 2: multiply(2, x, rows, a->dim, dim, panel, out, out_dim, out_dim - at); break;
                default: multiply(3, x, rows, a->dim, dim, panel, out, out_dim, out_dim - at);
                }
            }
        }
    }
    free(panels);
    return 0;
}
