#include "common.cuh"

/* A thread for each (item, column). Each operation is rounded as NumPy rounds it, so the host gives the same bits. */
extern "C" __global__ void scale_and_shift(const double *stats, int count, int dim, bool norm_vars, bool reverse,
                                           const bool *skip, bool unbiased, double variance_epsilon,
                                           double deviation_epsilon, double variance_floor, double *values) {
    const int64_t index = thread_index() / dim, column = thread_index() % dim;
    if (index >= count) return;
    stats += index * 2 * (dim + 1), values += index * 2 * dim + column;
    const double frames = stats[dim] > 0 ? stats[dim] : 1, mean = stats[column] / frames;
    double variance = stats[dim + 1 + column] / frames - mean * mean;
    if (unbiased && frames > 1) variance *= frames / (frames - 1);
    const double spread = norm_vars ? sqrt(fmax(variance, variance_floor) + variance_epsilon) + deviation_epsilon : 1;
    values[0] = skip[column] ? 1 : reverse ? spread : 1 / spread;
    values[dim] = skip[column] ? 0 : reverse ? mean : -mean / spread;
}
