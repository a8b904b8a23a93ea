#include "samples.cuh"

extern "C" __global__ void energy(const Item *items, int count, const SAMPLE *data, float gain, Sums *sums) {
    const Run run(items, count);
    float x[HELD];
    run.read_input(data, run.first, x);
    add_to(sums[run.index][0], energy_of(x) * gain * gain);
}
