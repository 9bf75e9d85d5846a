// Macros that turn a scalar expression of the inputs a, b, c and d into an ol_element_loop.
#pragma once

#include "imperative/engine/loops/vector.h"
#include "imperative/ops/loops/vector_math.h"

#include <stdint.h>
#include <string.h>

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" // some loops have no vector form at some levels
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// A bool's byte may hold any value, as in NumPy.
typedef uint8_t truth;

// The compiler drops the inputs that an expression leaves out.
#define INPUTS(A, B)                                                                               \
  const A *const as = (const A *)data[1];                                                          \
  const B *const bs = (const B *)data[2], *const cs = (const B *)data[3];                          \
  const B *const ds = (const B *)data[4];                                                          \
  (void)as, (void)bs, (void)cs, (void)ds
#define READ_1(A, B, i) __attribute__((unused)) const A a = as[i]
#define READ_2(A, B, i)                                                                            \
  READ_1(A, B, i);                                                                                 \
  __attribute__((unused)) const B b = bs[i]
#define READ_3(A, B, i)                                                                            \
  READ_2(A, B, i);                                                                                 \
  __attribute__((unused)) const B c = cs[i]
#define READ_4(A, B, i)                                                                            \
  READ_3(A, B, i);                                                                                 \
  __attribute__((unused)) const B d = ds[i]

#define MIXED_LOOP(name, Out, A, B, arity, expression)                                             \
  static void name(char *const *data, int64_t count) {                                             \
    Out *const out = (Out *)data[0];                                                               \
    INPUTS(A, B);                                                                                  \
    INDEPENDENT for (int64_t i = 0; i < count; i++) {                                              \
      READ_##arity(A, B, i);                                                                       \
      out[i] = (Out)(expression);                                                                  \
    }                                                                                              \
  }
#define LOOP(name, T, arity, expression) MIXED_LOOP(name##_##T, T, T, T, arity, expression)
#define TEST(name, T, expression) MIXED_LOOP(name##_##T, truth, T, T, 2, expression)
#define CHOICE(name, T, arity, expression) MIXED_LOOP(name##_##T, T, truth, T, arity, expression)

// `held` is the input that is a single element, and `stepped` the other.
#define SINGLE_LOOP(name, T, held, stepped, expression)                                            \
  static void name(char *const *data, int64_t count) {                                             \
    T *const out = (T *)data[0];                                                                   \
    INPUTS(T, T);                                                                                  \
    const T held = *held##s;                                                                       \
    INDEPENDENT for (int64_t i = 0; i < count; i++) {                                              \
      const T stepped = stepped##s[i];                                                             \
      out[i] = (T)(expression);                                                                    \
    }                                                                                              \
  }
#define WITH_SINGLES(name, T, expression)                                                          \
  LOOP(name, T, 2, expression)                                                                     \
  SINGLE_LOOP(name##_single_a_##T, T, a, b, expression)                                            \
  SINGLE_LOOP(name##_single_b_##T, T, b, a, expression)

// float16 is widened and narrowed in registers, where the level can. Otherwise it has no loop, and
// goes through buffers of float32.
#ifdef OL_HAVE_VECTOR_HALVES
#define HALF_LOOP(name, expression)                                                                \
  OL_INLINE void name##_half_vector(void *out, const void *as, const void *bs) {                   \
    ol_floats a, b;                                                                                \
    ol_vector_widen_halves(&a, as);                                                                \
    ol_vector_widen_halves(&b, bs);                                                                \
    const ol_floats result = expression;                                                           \
    ol_vector_narrow_to_halves(out, &result);                                                      \
  }                                                                                                \
  static void name##_half(char *const *data, int64_t count) {                                      \
    enum { STEP = OL_VECTOR_BYTES / 2 };                                                           \
    char *const out = data[0], *const as = data[1], *const bs = data[2], last[2][STEP] = {0};      \
    size_t at = 0, left = 2 * (size_t)count;                                                       \
    for (; left >= STEP; left -= STEP, at += STEP) name##_half_vector(out + at, as + at, bs + at); \
    if (!left) return;                                                                             \
    name##_half_vector(last[0], memcpy(last[0], as + at, left), memcpy(last[1], bs + at, left));   \
    memcpy(out + at, last[0], left);                                                               \
  }
#define HALF(name) .of[OL_FLOAT16] = name##_half,
#else
#define HALF_LOOP(name, expression)
#define HALF(name)
#endif

// Kernels that need vector maths work on blocks, which stay in the nearest cache between stages.
#define BLOCK_OF(T) (512 / (int)sizeof(T))
#define LANES_OF(T) (OL_VECTOR_BYTES / (int)sizeof(T))

#define BY_BLOCKS(name, T)                                                                         \
  static void name##_##T(char *const *data, int64_t count) {                                       \
    int64_t start = 0;                                                                             \
    for (; start + BLOCK_OF(T) <= count; start += BLOCK_OF(T))                                     \
      name##_block_##T(data, start, BLOCK_OF(T));                                                  \
    if (start < count) name##_block_##T(data, start, (int)(count - start));                        \
  }

// In `expression`, f is the result of `call` on vectors x and y whose lanes are `first` and
// `second`.
#define STAGED_LOOP(name, T, arity, first, second, call, expression)                               \
  OL_INLINE void name##_block_##T(char *const *data, int64_t start, int count) {                   \
    union {                                                                                        \
      T lane[BLOCK_OF(T)];                                                                         \
      ol_##T##s vector[BLOCK_OF(T) / LANES_OF(T)];                                                 \
    } x, y;                                                                                        \
    T *const out = (T *)data[0] + start;                                                           \
    INPUTS(T, T);                                                                                  \
    const int last = (count - 1) / LANES_OF(T);                                                    \
    x.vector[last] = y.vector[last] = (ol_##T##s){0} + 1; /* no slow path for the padding */       \
    for (int i = 0; i < count; i++) {                                                              \
      READ_##arity(T, T, start + i);                                                               \
      x.lane[i] = (T)(first);                                                                      \
      y.lane[i] = (T)(second);                                                                     \
    }                                                                                              \
    for (int v = 0; v <= last; v++) x.vector[v] = call(T, x.vector[v], y.vector[v]);               \
    INDEPENDENT for (int i = 0; i < count; i++) {                                                  \
      READ_##arity(T, T, start + i);                                                               \
      const T f = x.lane[i];                                                                       \
      out[i] = (T)(expression);                                                                    \
    }                                                                                              \
  }                                                                                                \
  BY_BLOCKS(name, T)

// A long chain of dependent steps leaves the processor idle, so this cuts one in two at f.
#define SPLIT_LOOP(name, arity, F, first, expression)                                              \
  OL_INLINE void name##_block_float(char *const *data, int64_t start, int count) {                 \
    F halfway[BLOCK_OF(float)];                                                                    \
    float *const out = (float *)data[0] + start;                                                   \
    INPUTS(float, float);                                                                          \
    for (int i = 0; i < count; i++) {                                                              \
      READ_##arity(float, float, start + i);                                                       \
      halfway[i] = (first);                                                                        \
    }                                                                                              \
    INDEPENDENT for (int i = 0; i < count; i++) {                                                  \
      READ_##arity(float, float, start + i);                                                       \
      const F f = halfway[i];                                                                      \
      out[i] = (expression);                                                                       \
    }                                                                                              \
  }                                                                                                \
  BY_BLOCKS(name, float)
