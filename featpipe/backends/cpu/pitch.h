/* The pitch search, a frame at a time. reference/pitch.py defines it, and the rows of its lattice. */
#pragma once

#include "simd.h"

/* moves[padded + d] is the cost of a step of d states, for d from -padded to padded + GROUP.
 * `first_lags`, `offsets` and `weights` are those of `Pitch.bands`. */
#define SEARCH                                                                                                       \
    int64_t states; int64_t padded; int64_t width; int64_t window; int64_t shift; int64_t first_lag;                 \
    int64_t last_lag; double preemphasis; double penalty; const float *moves; const float *damping;                  \
    const float *pitches; const int64_t *first_lags; const int64_t *offsets; const float *weights;

typedef struct { SEARCH } Search;

/* For a KERNEL whose declarations include SEARCH. */
#define SEARCH_OF(a) (*(Search *)memcpy(&(Search){0}, &a->states, sizeof(Search)))

/* The work space of `search_frame`, or NULL. Give it back with `free`. */
float *allocate_search(const Search *search);

/* Fills `row` from the row `before` it, for the frame at `start` of the samples, outside which there are zeros. */
void search_frame(const Search *search, float *work, const float *samples, int64_t length, int64_t start,
                  const double ballasts[2], const float *before, float *row);

int64_t best_state(const Search *search, const float *row);

/* The state in the row `before` from which `state` is best reached. */
int64_t predecessor(const Search *search, const float *before, int64_t state);

/* The NCCF of a frame at the state's period. */
float nccf_at(const Search *search, const float *row, int64_t state);
