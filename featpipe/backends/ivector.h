/* What the i-vector solvers of C and CUDA share: the constants of reference/ivector_solver.py, and the rare step that
 * replaces conjugate gradients when they have done harm.
 *
 * Several threads may work on that step together. So the includer defines EACH(i, count) for a loop that is divided
 * among them, BARRIER(), and team_sum(x), which waits for all and gives each the sum of their values; also INLINE
 * and UNROLLED. */

enum { STEPS = 15, SPARE_STEPS = 5, COUNT = 0, LINEAR = 1, NODES = 32 };
#define REFRESH 1e-4
#define NEGLIGIBLE 1e-10
#define MAX_CONDITION 1e4
#define SMALLEST_DOUBLE 2.2250738585072014e-308

/* A symmetric matrix is kept as the rows of its lower triangle. */
INLINE int row_start(int i) { return (unsigned)(i * (i + 1)) / 2; }
INLINE int triangle_index(int i, int j) { return i > j ? row_start(i) + j : row_start(j) + i; }

INLINE double prior_scale(double count, double max_count) {
    return max_count > 0 && count > max_count ? count / max_count : 1;
}

/* The doubles of working memory that `floored_solve` needs. */
#define FLOORED_WORK(n) (4 * NODES * (n))
#define FLOORED_VECTORS(n) (4 * (n))

/* Multiplies the first `count` of x by I - v v'. */
INLINE void reflect(const double *v, int count, double *x) {
    double along = 0;
    EACH(i, count) along = fma(v[i], x[i], along);
    along = team_sum(along);
    EACH(i, count) x[i] = fma(-along, v[i], x[i]);
}

/* Householder's reduction to three diagonals, from the last row up. `beside[k]` links k with k - 1, and row k of the
 * triangle is left holding its reflection. */
INLINE void tridiagonalise(double *triangle, int n, double *diagonal, double *beside, double *__restrict v,
                           double *__restrict w) {
    for (int k = n - 1; k >= 0; k--) {
        double *row = triangle + row_start(k), head = k ? row[k - 1] : 0, square = 0, along = 0;
        EACH(i, k) square = fma(row[i], row[i], square);
        square = team_sum(square);
        double target = head > 0 ? -sqrt(square) : sqrt(square);
        double scale = square > 1e-200 ? 1 / sqrt(square - target * head) : 0;
        EACH(i, 1) diagonal[k] = row[k], beside[k] = target;
        EACH(i, k) row[i] = v[i] = (i == k - 1 ? head - target : row[i]) * scale;
        BARRIER();
        EACH(i, k) {
            double sum = 0;
            UNROLLED for (int j = 0, start = 0; j < k; start += ++j)
                sum = fma(triangle[j < i ? row_start(i) + j : start + i], v[j], sum);
            w[i] = sum, along = fma(sum, v[i], along);
        }
        along = team_sum(along);
        EACH(i, k) w[i] = fma(-0.5 * along, v[i], w[i]);
        BARRIER();
        EACH(j, k) {
            double v_j = v[j], w_j = w[j], changed[8];
            for (int last = k - 1; last >= j; last -= 8) { /* Eight loads are under way before the first store. */
                for (int back = 0; back < 8; back++) {
                    int i = last - back > j ? last - back : j;
                    changed[back] = fma(-v_j, w[i], fma(-w_j, v[i], triangle[row_start(i) + j]));
                }
                for (int back = 0; back < 8; back++)
                    triangle[row_start(last - back > j ? last - back : j) + j] = changed[back];
            }
        }
        BARRIER();
    }
}

/* Narrows an interval to one of NODES parts at a time. A bound is too low if a pivot of bound - T is not positive. */
INLINE double largest_eigenvalue(const double *diagonal, const double *beside, int n) {
    double low = 0, width = 0;
    for (int i = 0; i < n; i++) low = fmax(low, diagonal[i]), width = fmax(width, 2 * fabs(beside[i]));
    for (int round = 0; round < 4; round++) {
        double too_low = 0;
        width /= NODES;
        EACH(node, NODES - 1) {
            double bound = low + (node + 1) * width, pivot = 1;
            for (int i = 0; i < n && pivot > 0; i++) pivot = bound - diagonal[i] - beside[i] * beside[i] / pivot;
            too_low += !(pivot > 0);
        }
        low += team_sum(too_low) * width;
    }
    return low + width / 2;
}

/* Divides x by a symmetric matrix, which is destroyed, with its eigenvalues floored at c: the largest over
 * MAX_CONDITION.
 *
 * An eigenvalue solver would keep a GPU's threads waiting for one. But with t = tan(a), 1 / max(e, c) is 4 / pi times
 * the integral over 0 < a < pi / 2 of t Im[1 / ((1 - it) (e - c (1 + it) / (1 - it)))]. The trapezoid rule in log(t)
 * gives that to four or five digits, and each of its nodes is a complex tridiagonal system that one thread solves. */
INLINE void floored_solve(double *triangle, int n, double *x, double *vectors, double *__restrict work) {
    double *diagonal = vectors, *beside = diagonal + n;
    tridiagonalise(triangle, n, diagonal, beside, beside + n, beside + 2 * n);
    for (int k = n - 1; k > 0; k--) reflect(triangle + row_start(k), k, x);
    double floor = largest_eigenvalue(diagonal, beside, n) / MAX_CONDITION, spacing = 0.75;
    EACH(node, NODES) {
        double t = exp((node - (NODES - 1) / 2.0) * spacing), cosine2 = 1 / (1 + t * t);
        double shift_re = floor * (1 - t * t) * cosine2, shift_im = floor * 2 * t * cosine2;
        double weight = 4 / 3.141592653589793 * spacing * t * t * cosine2 * cosine2;
        double inverse_re = 0, inverse_im = 0, re = 0, im = 0; /* The last pivot's inverse, and the last value */
        for (int i = 0; i < n; i++) {
            double link = beside[i], top_re = x[i] - link * re, top_im = -link * im;
            double pivot_re = diagonal[i] - shift_re - link * link * inverse_re;
            double pivot_im = -shift_im - link * link * inverse_im;
            double scale = 1 / (pivot_re * pivot_re + pivot_im * pivot_im);
            inverse_re = pivot_re * scale, inverse_im = -pivot_im * scale;
            re = top_re * inverse_re - top_im * inverse_im, im = top_re * inverse_im + top_im * inverse_re;
            double *kept = work + 4 * (node * n + i);
            kept[0] = inverse_re, kept[1] = inverse_im, kept[2] = re, kept[3] = im;
        }
        re = im = 0; /* From here on, the last value times its link */
        UNROLLED for (int i = n - 1; i >= 0; i--) {
            double *kept = work + 4 * (node * n + i);
            double value_re = kept[2] - (kept[0] * re - kept[1] * im);
            double value_im = kept[3] - (kept[0] * im + kept[1] * re);
            kept[0] = weight * (value_im + t * value_re), re = beside[i] * value_re, im = beside[i] * value_im;
        }
    }
    BARRIER();
    EACH(i, n) {
        double sum = 0;
        for (int node = 0; node < NODES; node++) sum += work[4 * (node * n + i)];
        x[i] = sum;
    }
    for (int k = 1; k < n; k++) reflect(triangle + row_start(k), k, x);
    BARRIER();
}
