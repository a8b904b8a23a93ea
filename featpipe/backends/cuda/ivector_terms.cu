/* A warp takes FRAMES frames through all Gaussians, 128 at a time: each lane scores four of them for every frame. The
 * best so far of a frame stand in order, one in each lane, so log-likelihoods never reach memory. */
#include "common.cuh"

#ifndef DIM
#define DIM 40
#define IVECTOR_DIM 100
#endif

constexpr int FRAMES = 8, WARPS = 4, PASS = 128;
constexpr int PADDED = (IVECTOR_DIM + 3) / 4 * 4; /* A row of a projection */
#define NO_LIKELIHOOD __int_as_float(0xff800000)

struct IvectorTerms {
    const float *scores; /* (2 DIM + 1, gaussians), with whole passes of Gaussians */
    const float *projections;
    int gaussians;
    int features_at;
    int selected;
    bool weighted;
    float min_post;
    float max_min_post;
    float posterior_scale;
};

/* Takes those of a lane's four likelihoods that belong among the best into the list, the lowest Gaussian on a tie. */
INLINE void select_best(float4 four, int first, float range, int selected, float &best, int &gaussian, float &bar) {
    int lane = threadIdx.x % 32;
    for (;;) {
        float mine = fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w));
        if (!__any_sync(ALL_LANES, mine > bar)) return;
        float top = warp_max(mine);
        int owner = __ffs(__ballot_sync(ALL_LANES, mine == top)) - 1;
        int which = four.x == top ? 0 : four.y == top ? 1 : four.z == top ? 2 : 3;
        if (lane == owner) {
            four.x = which == 0 ? NO_LIKELIHOOD : four.x, four.y = which == 1 ? NO_LIKELIHOOD : four.y;
            four.z = which == 2 ? NO_LIKELIHOOD : four.z, four.w = which == 3 ? NO_LIKELIHOOD : four.w;
        }
        int found = __shfl_sync(ALL_LANES, first + which, owner), rank = __popc(__ballot_sync(ALL_LANES, best >= top));
        float moved = __shfl_up_sync(ALL_LANES, best, 1);
        int moved_gaussian = __shfl_up_sync(ALL_LANES, gaussian, 1);
        if (lane >= rank) best = lane == rank ? top : moved, gaussian = lane == rank ? found : moved_gaussian;
        bar = fmaxf(fmaxf(bar, top - range), __shfl_sync(ALL_LANES, best, selected - 1));
    }
}

INLINE float least_share(const IvectorTerms &p, float weight) {
    return fminf(p.min_post / fabsf(weight), p.max_min_post);
}

/* Writes one frame's row from its list, and returns whether it is finite. */
INLINE bool write_terms(const IvectorTerms &p, const float *row, float weight, float best, int gaussian, float *out) {
    int lane = threadIdx.x % 32;
    float top = __shfl_sync(ALL_LANES, best, 0), least = least_share(p, weight), share = expf(best - top);
    share = lane < p.selected && share > least ? share : 0;
    float bar = least * warp_sum(share);
    share = lane == 0 || share >= bar ? share : 0;
    share = share / warp_sum(share) * p.posterior_scale * weight;
    bool finite = isfinite(top);
    int count = finite ? __popc(__ballot_sync(ALL_LANES, share != 0)) : 0;
    if (lane < p.selected) out[IVECTOR_DIM + lane] = share, out[IVECTOR_DIM + p.selected + lane] = share ? gaussian : 0;
    for (int first = 0; first < IVECTOR_DIM; first += 128) {
        int at = min(first + 4 * lane, PADDED - 4);
        float sums[4] = {};
        for (int k = 0; k < count; k++) {
            float scale = __shfl_sync(ALL_LANES, share, k);
            const float *projection = p.projections + (int64_t)__shfl_sync(ALL_LANES, gaussian, k) * DIM * PADDED + at;
#pragma unroll 20
            for (int d = 0; d < DIM; d++) {
                float4 four = __ldcg((const float4 *)(projection + d * PADDED)); /* L1 is for the scores. */
                float x = scale * row[p.features_at + d];
                sums[0] = fmaf(x, four.x, sums[0]), sums[1] = fmaf(x, four.y, sums[1]);
                sums[2] = fmaf(x, four.z, sums[2]), sums[3] = fmaf(x, four.w, sums[3]);
            }
        }
        for (int i = 0; i < 4; i++)
            if (first + 4 * lane + i < IVECTOR_DIM) out[at + i] = sums[i], finite &= isfinite(sums[i]);
    }
    return __all_sync(ALL_LANES, finite);
}

extern "C" __global__ __launch_bounds__(32 * WARPS, 4) void ivector_terms(const Item *items, int count, int64_t rows,
    IvectorTerms p, const float *data, int width, int32_t *flags, float *out) {
    __shared__ float4 all_features[WARPS][DIM][FRAMES / 4];
    __shared__ float all_best[WARPS][FRAMES][32];
    __shared__ int all_gaussians[WARPS][FRAMES][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, out_width = IVECTOR_DIM + 2 * p.selected;
    int64_t first = thread_index() / 32 * FRAMES;
    if (first >= rows) return;
    int frames = min64(FRAMES, rows - first);
    auto row_of = [&](int frame) { return data + (first + min(frame, frames - 1)) * width; };
    auto weight_of = [&](int frame) { return p.weighted ? row_of(frame)[width - 1] : 1.0f; };
    for (int i = lane; i < FRAMES * DIM; i += 32) ((float *)all_features[warp])[i] = row_of(i % FRAMES)[i / FRAMES];
    __syncwarp();

    float best[FRAMES], bars[FRAMES], own_range = -logf(least_share(p, weight_of(lane % FRAMES)));
    int gaussians[FRAMES] = {};
#pragma unroll
    for (int f = 0; f < FRAMES; f++) best[f] = bars[f] = NO_LIKELIHOOD;
    for (int at = 4 * lane; at < p.gaussians; at += PASS) {
        auto scores = [&](int row) { return __ldg((const float4 *)(p.scores + row * p.gaussians + at)); };
        float4 sums[FRAMES];
#pragma unroll
        for (int f = 0; f < FRAMES; f++) sums[f] = scores(2 * DIM);
#pragma unroll 4
        for (int d = 0; d < DIM; d++) {
            float4 linear = scores(d), square = scores(DIM + d);
            float4 low = all_features[warp][d][0], high = all_features[warp][d][1];
            float x[FRAMES] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
            for (int f = 0; f < FRAMES; f++) {
                sums[f].x = fmaf(fmaf(square.x, x[f], linear.x), x[f], sums[f].x);
                sums[f].y = fmaf(fmaf(square.y, x[f], linear.y), x[f], sums[f].y);
                sums[f].z = fmaf(fmaf(square.z, x[f], linear.z), x[f], sums[f].z);
                sums[f].w = fmaf(fmaf(square.w, x[f], linear.w), x[f], sums[f].w);
            }
        }
#pragma unroll
        for (int f = 0; f < FRAMES; f++)
            select_best(sums[f], at, __shfl_sync(ALL_LANES, own_range, f), p.selected, best[f], gaussians[f], bars[f]);
    }
#pragma unroll
    for (int f = 0; f < FRAMES; f++) all_best[warp][f][lane] = best[f], all_gaussians[warp][f][lane] = gaussians[f];

    for (int f = 0; f < frames; f++) {
        float *terms = out + (first + f) * out_width;
        if (write_terms(p, row_of(f), weight_of(f), all_best[warp][f][lane], all_gaussians[warp][f][lane], terms))
            continue;
        __syncwarp();
        for (int i = lane; i < out_width; i += 32) terms[i] = 0;
        if (lane == 0) atomicOr(flags + item_of_row(items, count, first + f), NOT_FINITE);
    }
}
