/* `uniform` of draws.py, which holds the definition. One call spares a small batch a dozen of NumPy's. */
#include "kernel.h"

KERNEL(plan_draws, const uint64_t *seeds; int64_t count; const uint64_t *counters; int64_t draws; double *out;) {
    for (int64_t i = 0; i < a->count; i++) {
        for (int64_t j = 0; j < a->draws; j++) {
            uint64_t word = a->seeds[i] + a->counters[j];
            word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
            word = (word ^ word >> 27) * 0x94D049BB133111EB;
            a->out[i * a->draws + j] = (int64_t)((word ^ word >> 31) >> 11) * 0x1p-53;
        }
    }
    return 0;
}
