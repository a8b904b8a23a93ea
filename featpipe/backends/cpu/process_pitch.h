#pragma once

#include "chunks.h"

/* `ProcessPitch` of reference/process_pitch.py, and then the number of its columns. */
#define PROCESSING                                                                                                 \
    const int32_t *columns; int64_t delay; int64_t left; int64_t right; int64_t delta_window; double pov_scale;    \
    double pov_offset; double pitch_scale; double delta_scale; double noise; int64_t out_dim;

typedef struct { PROCESSING } Processing;

/* For a KERNEL whose declarations include PROCESSING. */
#define PROCESSING_OF(a) (*(Processing *)memcpy(&(Processing){0}, &a->columns, sizeof(Processing)))

/* Writes the item's rows from `out` on. Returns its flags, or KERNEL_NO_MEMORY. */
int64_t process_item(const Processing *spec, const Chunks *chunks, const Item *item, float *out);
