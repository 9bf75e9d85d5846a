// Transcendental functions of whole registers, for sources that are built once per instruction
// set: ol_exp_floats, ol_exp_doubles, and likewise log, erf and pow.
//
// They are glibc's libmvec, good to 4 units in the last place, or else a loop over libm. libmvec
// handles a lane that overflows, underflows or isn't finite by a scalar call, which is slow.
#pragma once

#include "imperative/engine/isa.h"
#include "memory/util/compiler.h"

#include <math.h>

typedef float ol_floats __attribute__((vector_size(OL_VECTOR_BYTES)));
typedef double ol_doubles __attribute__((vector_size(OL_VECTOR_BYTES)));

// How the x86-64 vector function ABI names an instruction set and a number of lanes.
#if OL_VECTOR_BYTES == 64
#define OL_MVEC_floats "_ZGVeN16"
#define OL_MVEC_doubles "_ZGVeN8"
#elif OL_VECTOR_BYTES == 32
#define OL_MVEC_floats "_ZGVdN8"
#define OL_MVEC_doubles "_ZGVdN4"
#else
#define OL_MVEC_floats "_ZGVbN4"
#define OL_MVEC_doubles "_ZGVbN2"
#endif

#define OL_FROM_MVEC(name, lanes, scalar)                                                          \
  __attribute__((const)) ol_##lanes ol_##name##_##lanes(ol_##lanes x) __asm__(OL_MVEC_##lanes      \
                                                                              "v_" #scalar);
#define OL_FROM_MVEC_2(name, lanes, scalar)                                                        \
  __attribute__((const)) ol_##lanes ol_##name##_##lanes(ol_##lanes x, ol_##lanes y) __asm__(       \
      OL_MVEC_##lanes "vv_" #scalar);
#define OL_FROM_LIBM(name, lanes, scalar)                                                          \
  static inline ol_##lanes ol_##name##_##lanes(ol_##lanes x) {                                     \
    for (unsigned i = 0; i < sizeof x / sizeof x[0]; i++) x[i] = scalar(x[i]);                     \
    return x;                                                                                      \
  }
#define OL_FROM_LIBM_2(name, lanes, scalar)                                                        \
  static inline ol_##lanes ol_##name##_##lanes(ol_##lanes x, ol_##lanes y) {                       \
    for (unsigned i = 0; i < sizeof x / sizeof x[0]; i++) x[i] = scalar(x[i], y[i]);               \
    return x;                                                                                      \
  }
#define OL_BOTH_WIDTHS(source, name) source(name, floats, name##f) source(name, doubles, name)

#ifdef OL_HAVE_MVEC_EXP
OL_BOTH_WIDTHS(OL_FROM_MVEC, exp)
OL_BOTH_WIDTHS(OL_FROM_MVEC, log)
OL_BOTH_WIDTHS(OL_FROM_MVEC_2, pow)
#else
OL_BOTH_WIDTHS(OL_FROM_LIBM, exp)
OL_BOTH_WIDTHS(OL_FROM_LIBM, log)
OL_BOTH_WIDTHS(OL_FROM_LIBM_2, pow)
#endif

#ifdef OL_HAVE_MVEC_ERF // glibc 2.35
OL_BOTH_WIDTHS(OL_FROM_MVEC, erf)
#else
OL_BOTH_WIDTHS(OL_FROM_LIBM, erf)
#endif
