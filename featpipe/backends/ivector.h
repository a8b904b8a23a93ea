/* What the i-vector solvers of C and CUDA share: the constants of reference/ivector_solver.py, and the rare step that
 * replaces conjugate gradients when they have done harm.
 *
 * Several threads may work on that step together, so the includer defines INLINE, EACH(i, from, to) for a loop that is
 * divided among them, BARRIER(), and team_sum(x), which waits for all and gives each the sum of their values. Also
 * UNROLLED, and ACROSS(i, j, n): the place of an element of a full symmetric matrix that suits such a loop over i. */

enum { STEPS = 15, SPARE_STEPS = 5, COUNT = 0, LINEAR = 1, NODES = 32 };
#define REFRESH 1e-4
#define NEGLIGIBLE 1e-10
#define MAX_CONDITION 1e4
#define SMALLEST_DOUBLE 2.2250738585072014e-308

/* Where a symmetric matrix has an element, if it is kept as the rows of its lower triangle. */
INLINE int triangle_index(int i, int j) { return i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i; }

INLINE double prior_scale(double count, double max_count) {
    return max_count > 0 && count > max_count ? count / max_count : 1;
}

/* The doubles of working memory that `floored_solve` needs. */
#define FLOORED_WORK(n) ((n) * ((n) + 4 * NODES))
#define FLOORED_VECTORS(n) (4 * (n))

/* Multiplies x by I - v v', where v is zero before `from`. */
INLINE void reflect(const double *v, int from, int n, double *x) {
    double along = 0;
    EACH(i, from, n) along = fma(v[i], x[i], along);
    along = team_sum(along);
    EACH(i, from, n) x[i] = fma(-along, v[i], x[i]);
    BARRIER();
}

/* Householder's reduction to three diagonals. Row k of the matrix is left holding the k-th reflection. */
INLINE void tridiagonalise(double *__restrict matrix, int n, double *__restrict diagonal, double *__restrict beside,
                           double *__restrict v, double *__restrict w) {
    for (int k = 0; k < n; k++) {
        double *row = matrix + k * n, head = k + 1 < n ? row[k + 1] : 0, square = 0, along = 0;
        EACH(i, k + 1, n) square = fma(row[i], row[i], square);
        square = team_sum(square);
        double target = head > 0 ? -sqrt(square) : sqrt(square);
        double scale = square > 1e-200 ? 1 / sqrt(square - target * head) : 0;
        EACH(i, k, k + 1) diagonal[k] = row[k], beside[k] = target;
        EACH(i, k + 1, n) row[i] = v[i] = (i == k + 1 ? head - target : row[i]) * scale;
        BARRIER();
        EACH(i, k + 1, n) {
            double sum = 0;
            UNROLLED for (int j = k + 1; j < n; j++) sum = fma(matrix[ACROSS(i, j, n)], v[j], sum);
            w[i] = sum, along = fma(sum, v[i], along);
        }
        along = team_sum(along);
        EACH(i, k + 1, n) w[i] = fma(-0.5 * along, v[i], w[i]);
        BARRIER();
        EACH(i, k + 1, n) {
            double v_i = v[i], w_i = w[i];
            for (int from = k + 1; from < n; from += 16) { /* Sixteen loads are under way before the first store. */
                double old[16];
                for (int j = 0; j < 16; j++) old[j] = from + j < n ? matrix[ACROSS(i, from + j, n)] : 0;
                for (int j = 0; j < 16; j++)
                    if (from + j < n) matrix[ACROSS(i, from + j, n)] = old[j] - (v_i * w[from + j] + w_i * v[from + j]);
            }
        }
        BARRIER();
    }
}

/* Narrows an interval to one of NODES parts at a time. A bound is too low if a pivot of bound - T is not positive. */
INLINE double largest_eigenvalue(const double *diagonal, const double *beside, int n) {
    double low = 0, width = 0;
    for (int i = 0; i < n; i++) width = fmax(width, diagonal[i] + fabs(beside[i]) + (i ? fabs(beside[i - 1]) : 0));
    for (int round = 0; round < 5; round++) {
        double too_low = 0;
        width /= NODES;
        EACH(node, 1, NODES) {
            double bound = low + node * width, pivot = bound - diagonal[0];
            for (int i = 1; i < n && pivot > 0; i++) pivot = bound - diagonal[i] - beside[i - 1] * beside[i - 1] / pivot;
            too_low += !(pivot > 0);
        }
        low += team_sum(too_low) * width;
    }
    return low + width / 2;
}

/* Divides x by the symmetric matrix in the first n * n of `work`, with its eigenvalues floored at c, which is the
 * largest over MAX_CONDITION.
 *
 * An eigenvalue solver would keep a GPU's threads waiting for one. But with t = tan(a), 1 / max(e, c) is 4 / pi times
 * the integral over 0 < a < pi / 2 of t Im[1 / ((1 - it) (e - c (1 + it) / (1 - it)))]. The trapezoid rule in log(t)
 * gives that to five digits, and each of its nodes is a complex tridiagonal system that one thread can solve. */
INLINE void floored_solve(double *work, double *vectors, int n, double *x) {
    double *diagonal = vectors, *beside = diagonal + n;
    double *__restrict pivots = work + n * n, *__restrict values = pivots + 2 * n * NODES;
    tridiagonalise(work, n, diagonal, beside, beside + n, beside + 2 * n);
    for (int k = 0; k < n - 1; k++) reflect(work + k * n, k + 1, n, x);
    double floor = largest_eigenvalue(diagonal, beside, n) / MAX_CONDITION, spacing = 0.75;
    EACH(node, 0, NODES) {
        double t = exp((node - (NODES - 1) / 2.0) * spacing), cosine2 = 1 / (1 + t * t);
        double shift_re = floor * (1 - t * t) * cosine2, shift_im = floor * 2 * t * cosine2;
        double weight = 4 / 3.141592653589793 * spacing * t * t * cosine2 * cosine2;
        double inverse_re = 0, inverse_im = 0, re = 0, im = 0; /* The last pivot's inverse, and the last value */
        for (int i = 0; i < n; i++) {
            double link = i ? beside[i - 1] : 0, top_re = x[i] - link * re, top_im = -link * im;
            double pivot_re = diagonal[i] - shift_re - link * link * inverse_re;
            double pivot_im = -shift_im - link * link * inverse_im, scale = 1 / (pivot_re * pivot_re + pivot_im * pivot_im);
            inverse_re = pivot_re * scale, inverse_im = -pivot_im * scale;
            re = top_re * inverse_re - top_im * inverse_im, im = top_re * inverse_im + top_im * inverse_re;
            int at = 2 * (i * NODES + node);
            pivots[at] = inverse_re, pivots[at + 1] = inverse_im, values[at] = re, values[at + 1] = im;
        }
        re = im = 0;
        for (int i = n - 1; i >= 0; i--) {
            int at = 2 * (i * NODES + node);
            double next_re = beside[i] * re, next_im = beside[i] * im;
            re = values[at] - (pivots[at] * next_re - pivots[at + 1] * next_im);
            im = values[at + 1] - (pivots[at] * next_im + pivots[at + 1] * next_re);
            values[at] = weight * (im + t * re);
        }
    }
    BARRIER();
    EACH(i, 0, n) {
        x[i] = 0;
        for (int node = 0; node < NODES; node++) x[i] += values[2 * (i * NODES + node)];
    }
    BARRIER();
    for (int k = n - 2; k >= 0; k--) reflect(work + k * n, k + 1, n, x);
}
