/* Complex FFTs of a thread's own registers, for any product of 2, 3 and 5. Once the loops are unrolled every index and
 * every root of unity is a constant, so the arrays stay in registers and reordering them costs nothing. */
#include "common.cuh"

INLINE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
INLINE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
INLINE float2 operator*(float2 a, float2 b) { return {fmaf(a.x, b.x, -a.y * b.y), fmaf(a.x, b.y, a.y * b.x)}; }
INLINE float2 scaled(float2 a, float factor) { return {a.x * factor, a.y * factor}; }
INLINE float2 add_scaled(float2 a, float2 b, float factor) { return {fmaf(b.x, factor, a.x), fmaf(b.y, factor, a.y)}; }
INLINE float2 times_minus_i(float2 a) { return {a.y, -a.x}; }

/* exp(-2 pi i k / N) for each k, summed from its power series while the kernel is compiled. */
template <int N> struct Roots {
    float real[N] = {}, imaginary[N] = {};

    INLINE constexpr Roots() {
        for (int k = 0; k < N; k++) {
            double angle = -6.283185307179586 * k / N, term = 1, parts[2] = {};
            for (int n = 0; n < 40; term *= angle / ++n) parts[n % 2] += n % 4 < 2 ? term : -term;
            real[k] = parts[0], imaginary[k] = parts[1];
        }
    }
};

/* a * exp(-2 pi i k / N). Whole eighths of a turn take less arithmetic. */
template <int N> INLINE float2 turned(float2 a, int k) {
    constexpr Roots<N> roots;
    if (8 * k % N) return a * float2{roots.real[k], roots.imaginary[k]};
    const int eighths = 8 * k / N;
    if (eighths & 1) a = scaled(a + times_minus_i(a), 0.707106781f);
    if (eighths & 2) a = times_minus_i(a);
    return eighths & 4 ? float2{-a.x, -a.y} : a;
}

INLINE void fft(float2 (&z)[2]) {
    float2 difference = z[0] - z[1];
    z[0] = z[0] + z[1], z[1] = difference;
}

INLINE void fft(float2 (&z)[3]) {
    float2 sum = z[1] + z[2], odd = times_minus_i(z[1] - z[2]), even = add_scaled(z[0], sum, -0.5f);
    z[0] = z[0] + sum, z[1] = add_scaled(even, odd, 0.866025404f), z[2] = add_scaled(even, odd, -0.866025404f);
}

INLINE void fft(float2 (&z)[4]) {
    float2 even_sum = z[0] + z[2], even_difference = z[0] - z[2];
    float2 odd_sum = z[1] + z[3], odd_difference = times_minus_i(z[1] - z[3]);
    z[0] = even_sum + odd_sum, z[1] = even_difference + odd_difference;
    z[2] = even_sum - odd_sum, z[3] = even_difference - odd_difference;
}

INLINE void fft(float2 (&z)[5]) {
    constexpr float COS1 = 0.309016994f, COS2 = -0.809016994f, SIN1 = 0.951056516f, SIN2 = 0.587785252f;
    float2 sum1 = z[1] + z[4], difference1 = times_minus_i(z[1] - z[4]);
    float2 sum2 = z[2] + z[3], difference2 = times_minus_i(z[2] - z[3]);
    float2 even1 = add_scaled(add_scaled(z[0], sum1, COS1), sum2, COS2);
    float2 even2 = add_scaled(add_scaled(z[0], sum1, COS2), sum2, COS1);
    float2 odd1 = add_scaled(difference1, difference2, SIN2 / SIN1); /* Both still lack a factor of SIN1. */
    float2 odd2 = add_scaled(difference2, difference1, -SIN2 / SIN1);
    z[0] = z[0] + (sum1 + sum2);
    z[1] = add_scaled(even1, odd1, SIN1), z[4] = add_scaled(even1, odd1, -SIN1);
    z[2] = add_scaled(even2, odd2, -SIN1), z[3] = add_scaled(even2, odd2, SIN1);
}

/* Where to split a size: at the whole power of its least prime, or at a butterfly if it has no other prime. */
INLINE constexpr int first_factor(int size) {
    int prime = size % 2 == 0 ? 2 : size % 3 == 0 ? 3 : 5, power = prime;
    while (size % (power * prime) == 0) power *= prime;
    return power < size ? power : prime == 2 ? 4 : prime;
}

/* In place and in order, as P-point transforms and then Q-point ones. If P and Q have no common factor, the order of
 * Good and Thomas needs no roots between the two. */
template <int N> INLINE void fft(float2 (&z)[N]) {
    constexpr int P = first_factor(N), Q = N / P;
    constexpr bool COPRIME = Q % (P % 2 == 0 ? 2 : P % 3 == 0 ? 3 : 5) != 0;
    float2 rows[P][Q];
#pragma unroll
    for (int q = 0; q < Q; q++) {
        float2 column[P];
#pragma unroll
        for (int p = 0; p < P; p++) column[p] = z[COPRIME ? (p * Q + q * P) % N : p * Q + q];
        fft(column);
#pragma unroll
        for (int p = 0; p < P; p++) rows[p][q] = COPRIME ? column[p] : turned<N>(column[p], p * q);
    }
#pragma unroll
    for (int p = 0; p < P; p++) fft(rows[p]);
#pragma unroll
    for (int k = 0; k < N; k++) z[k] = rows[k % P][COPRIME ? k % Q : k / P];
}
