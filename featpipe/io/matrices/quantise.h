/* Compression and expansion of one matrix on the CPU. A body may start at any byte. */
#pragma once

#include <stdbool.h>

#include "kernel.h"

typedef float Real;
#include "compression.h"

/* Sets the matrix's `lowest` and `highest`. */
void find_extremes(Matrix *matrix, int64_t columns, const float *values);

/* Writes the body of a CM, CM2 or CM3 whose range is settled. Returns false if there is no memory. */
bool compress_body(const Matrix *matrix, int64_t columns, const float *values, uint8_t *body);

void expand_body(const Matrix *matrix, int64_t columns, const uint8_t *body, float *values);
