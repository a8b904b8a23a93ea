/* How a C function is offered to Python.
 *
 *     KERNEL(scale, const float *x; float *y; int64_t count; double factor;) {
 *         for (int64_t i = 0; i < a->count; i++) a->y[i] = a->x[i] * a->factor;
 *         return 0;
 *     }
 *
 * is called as `native.load().scale(x, y, x.size, 2.0)`, runs without the GIL and returns an int. Each declaration
 * names one argument. A pointer takes a C-contiguous buffer of that element type (any type for `void` and `char`),
 * writable unless it is const, or None for NULL. The scalars are int64_t and double. Sizes are the caller's duty.
 * One whose name starts with `plan_` keeps the GIL, since winning that back would take longer than its work.
 * Followed by a semicolon, it only declares the type `scale_args` and `scale_kernel(const scale_args *a)`.
 */
#pragma once

#include <stdint.h>

_Static_assert(sizeof(void *) == 8, "every argument fills one 8-byte word");

#define KERNEL_NO_MEMORY INT64_MIN /* Return this to raise MemoryError. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") /* Before a short loop of fixed length, so that its arrays are registers. */

void register_kernel(const char *name, const char *arguments, int64_t (*call)(const void *words));

#define KERNEL(name, ...) KERNEL_(name, __VA_ARGS__) /* So that macros among the declarations are expanded. */
#define KERNEL_(name, ...)                                                    \
    typedef struct { __VA_ARGS__ } name##_args;                               \
    static int64_t name##_kernel(const name##_args *a);                       \
    static int64_t name##_call(const void *words) {                           \
        name##_args arguments;                                                \
        __builtin_memcpy(&arguments, words, sizeof arguments);                \
        return name##_kernel(&arguments);                                     \
    }                                                                         \
    __attribute__((constructor)) static void name##_register(void) {          \
        register_kernel(#name, #__VA_ARGS__, name##_call);                    \
    }                                                                         \
    static int64_t name##_kernel(const name##_args *a)

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
