/* Overlap-save in blocks of one run, with the response cut into parts of that length. Each lane has a block.
 *
 * A block is the real part of a complex signal, and the block before it the imaginary part. Weighted by
 * exp(-2 pi i n / 4 RUN), that signal's circular convolution with a part, weighted alike, has the block's output as its
 * real part. So a complex FFT of RUN points does the work of a real one of twice as many, and no bins need pairing. */
#include "fft.h"
#include "samples.h"
#include "transpose.h"

typedef struct { double start, taps, shift; } Params;
enum { PITCH = RUN + 16 }; /* Floats from one block to the next, which keeps them in different sets of the cache */

/* With `measure`, this adds to `sums`. With those and `out`, it scales the output by them at the end. */
KERNEL(convolve, CHUNKS BANK FFT const float *weights; const double *params; int64_t longest; int64_t measure;
       double *sums; float *out;);

typedef struct {
    Complex *z, *product;
    float *blocks;            /* LANES + 1 of them */
    float *response, *inputs; /* Spectra: for each frequency, a row of real parts and a row of imaginary ones */
    int64_t parts, width;     /* Of the response, and rounded up to whole vectors. Rows of `inputs` have LANES more. */
} Work;

/* The spectra of the blocks from the second on, each with the one before it unless `alone`. */
static void transform_blocks(const convolve_args *a, const Work *work, bool alone) {
    const float *rows[LANES + 1];
    for (int row = 0; row <= LANES; row++) rows[row] = work->blocks + row * PITCH;
    for (int64_t n = 0; n < RUN; n += 4) {
        vfloat quads[4], re[4], im[4] = {0};
        UNROLLED for (int i = 0; i < 4; i++) quads[i] = load_quads(rows + 1 + i, n);
        transpose_quads(quads, re);
        if (!alone) {
            UNROLLED for (int i = 0; i < 4; i++) quads[i] = load_quads(rows + i, n);
            transpose_quads(quads, im);
        }
        UNROLLED for (int i = 0; i < 4; i++) work->z[n + i] = times((Complex){re[i], im[i]}, a->weights + 2 * (n + i));
    }
    fft_in_place(&FFT_OF(a), work->z);
}

static void transform_response(const convolve_args *a, const Work *work, Params params) {
    Chunks bank = BANK_OF(a);
    Item stored = {.start = params.start, .size = params.taps};
    for (int64_t part = 0; part < work->width; part += LANES) {
        for (int lane = 0; lane < LANES; lane++)
            read_rows(&bank, &stored, (part + lane) * RUN, RUN, work->blocks + (lane + 1) * PITCH);
        transform_blocks(a, work, true);
        for (int64_t k = 0; k < RUN; k++) {
            float *row = work->response + 2 * k * work->width + part;
            Complex value = work->z[a->order[k]];
            store(row, value.re * (1.0f / RUN / 32768)), store(row + work->width, value.im * (1.0f / RUN / 32768));
        }
    }
}

/* Replaces the blocks by their output. A lane's earlier spectra lie to its left, so an unaligned load gets them. */
static void filter_blocks(const convolve_args *a, const Work *work) {
    const int64_t width = work->width, length = width + LANES;
    transform_blocks(a, work, false);
    for (int64_t k = 0; k < RUN; k++) {
        float *re = work->inputs + 2 * k * length, *im = re + length;
        for (int64_t at = 0; at < width; at += LANES)
            store(re + at, load(re + at + LANES)), store(im + at, load(im + at + LANES));
        store(re + width, work->z[a->order[k]].re), store(im + width, work->z[a->order[k]].im);
    }
    for (int64_t k = 0; k < RUN; k++) {
        const float *x = work->inputs + 2 * k * length + width, *h = work->response + 2 * k * width;
        vfloat sums[4] = {0};
        for (int64_t part = 0; part < work->parts; part++) {
            vfloat re = load(x - part), im = load(x + length - part);
            vfloat h_re = splat(h[part]), h_im = splat(h[width + part]);
            sums[0] = fmadd(re, h_re, sums[0]), sums[1] = fmadd(im, h_im, sums[1]);
            sums[2] = fmadd(re, h_im, sums[2]), sums[3] = fmadd(im, h_re, sums[3]);
        }
        work->product[k] = (Complex){sums[0] - sums[1], -sums[2] - sums[3]}; /* The conjugate, for the inverse */
    }
    fft_in_place(&FFT_OF(a), work->product);
    float *rows[LANES];
    for (int lane = 0; lane < LANES; lane++) rows[lane] = work->blocks + (lane + 1) * PITCH;
    for (int64_t n = 0; n < RUN; n += 4) {
        vfloat y[4];
        UNROLLED for (int i = 0; i < 4; i++) y[i] = times(work->product[a->order[n + i]], a->weights + 2 * (n + i)).re;
        store_columns(rows, n, 4, y);
    }
}

static void convolve_item(const convolve_args *a, Work *work, int64_t index) {
    Chunks chunks = CHUNKS_OF(a);
    const Item *item = a->items + index;
    const Params params = ((const Params *)a->params)[index];
    const int64_t taps = params.taps, from = item->done + (int64_t)params.shift, to = from + item->out_size;
    const int64_t first = (a->measure ? item->done : from) / RUN; /* The blocks to compute, up to sample `end` */
    const int64_t end = a->measure ? item->done + item->out_size + item->last * (taps - 1) : to;
    Sums *sums = a->sums ? (Sums *)a->sums + index : NULL;
    work->parts = (taps + RUN - 1) / RUN, work->width = vectors_for(work->parts) * LANES;
    transform_response(a, work, params);
    memset(work->inputs, 0, 2 * RUN * (work->width + LANES) * sizeof(float));
    for (int64_t block = max64(0, first - work->parts + 1); block * RUN < end; block += LANES) {
        const int64_t low = max64(0, first - block), high = min64(LANES, (end - 1) / RUN + 1 - block); /* Lanes */
        for (int row = 0; row <= LANES; row++)
            read_rows(&chunks, item, (block + row - 1) * RUN, RUN, work->blocks + row * PITCH);
        for (int64_t lane = low; a->measure && lane < high; lane++)
            (*sums)[0][0] += energy_of(work->blocks + (lane + 1) * PITCH);
        filter_blocks(a, work);
        for (int64_t lane = low; lane < high; lane++) {
            const float *y = work->blocks + (lane + 1) * PITCH;
            const int64_t t = (block + lane) * RUN, start = max64(t, from), count = min64(t + RUN, to) - start;
            if (a->measure) (*sums)[1][0] += energy_of(y);
            if (a->out && count > 0)
                memcpy(a->out + item->out_start + (start - from), y + (start - t), count * sizeof(float));
        }
    }
    if (a->measure) (*sums)[2][0] += item->out_size;
    if (!a->out || !sums || !(*sums)[1][0]) return;
    const double length = (*sums)[2][0];
    const float gain = __builtin_sqrt((*sums)[0][0] / length * (length + taps - 1) / (*sums)[1][0]);
    for (float *y = a->out + item->out_start, *stop = y + item->out_size; y < stop; y++) *y *= gain;
}

static int64_t convolve_kernel(const convolve_args *a) {
    Chunks chunks = CHUNKS_OF(a);
    const int64_t most = vectors_for((a->longest + RUN - 1) / RUN); /* Vectors in a row of the response's spectra */
    vfloat *memory = allocate_vectors(4 * RUN + 2 * RUN * (2 * most + 1) + vectors_for((LANES + 1) * PITCH));
    if (!memory) return KERNEL_NO_MEMORY;
    Work work = {.z = (Complex *)memory, .product = (Complex *)memory + RUN, .response = (float *)(memory + 4 * RUN)};
    work.inputs = work.response + 2 * RUN * most * LANES, work.blocks = work.inputs + 2 * RUN * (most + 1) * LANES;
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        if (((const Params *)a->params)[index].taps && item->out_size) convolve_item(a, &work, index);
        else if (a->out) read_rows(&chunks, item, item->done, item->out_size, a->out + item->out_start);
    }
    free(memory);
    return 0;
}
