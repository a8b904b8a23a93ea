#include "common.cuh"

/* A thread for each (speaker, element of the state) walks through the speaker's utterances. Each thread works out the
 * count for itself. It reads the count in `params` only for a new speaker, when no thread writes there. */
extern "C" __global__ void carry_speakers(const int64_t *order, const int64_t *starts, double *params,
                                          const double *__restrict__ totals, const int *__restrict__ flags,
                                          const double *before, int64_t speakers, int64_t size, int64_t params_rows,
                                          int64_t count_at, double max_count, double *after) {
    const int64_t speaker = thread_index() / size, element = thread_index() % size;
    if (speaker >= speakers) return;
    double value = before[speaker * size + element], count = before[speaker * size + count_at];
    for (int64_t at = starts[speaker], end = starts[speaker + 1]; at < end; at++) {
        const int64_t index = order[at];
        double *start = params + index * params_rows * size;
        const bool known = count > 0;
        if (known) start[element] = value;
        if (flags[index] & FAILED) continue;
        value = (known ? value : start[element]) + totals[index * size + element];
        count = (known ? count : start[count_at]) + totals[index * size + count_at];
        if (count > max_count) {
            const double scale = max_count / count;
            value *= scale, count *= scale;
        }
    }
    after[speaker * size + element] = value;
}
