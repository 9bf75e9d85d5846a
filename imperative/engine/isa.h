// The one place that picks the instruction set.
//
// onloan_add_kernels (cmake/kernels.cmake) builds a source once for each level. Such a source
// defines one table of loops, and keeps everything else static:
//
//   OL_DECLARE_LEVELS(const my_table, my_loops);      // in a header
//   const my_table OL_AT_LEVEL(my_loops) = {...};     // in the source that is built per level
//   OL_PICK_LEVEL(my_loops)->add(...);                // in ordinary code
#pragma once

#include <onloan/status.h>

typedef enum ol_level {
  OL_LEVEL_BASELINE, // the only one on processors other than x86-64
  OL_LEVEL_AVX2,     // with FMA, F16C and BMI2
  OL_LEVEL_AVX512,   // F, BW, DQ, VL and VBMI: Ice Lake, Zen 4 and later
  OL_LEVEL_COUNT,
} ol_level;

// Set when the library is loaded: the processor's best, or less if ONLOAN_ISA says so.
extern ol_level ol_active_level;

// Fails if ONLOAN_ISA named no level. The library then runs at the processor's best.
OL_CHECKED ol_status ol_level_check(void);

#define OL_JOIN_EXPANDED(name, level) name##_##level
#define OL_JOIN(name, level) OL_JOIN_EXPANDED(name, level)
#define OL_AT_LEVEL(name) OL_JOIN(name, OL_LEVEL)

#define OL_DECLARE_LEVELS(type, name) extern type name##_baseline, name##_avx2, name##_avx512
#ifndef OL_ONLY_LEVEL
#define OL_PICK_LEVEL(name)                                                                        \
  (ol_active_level == OL_LEVEL_AVX512 ? &name##_avx512                                             \
   : ol_active_level == OL_LEVEL_AVX2 ? &name##_avx2                                               \
                                      : &name##_baseline)
#else
#define OL_PICK_LEVEL(name) (&OL_JOIN(name, OL_ONLY_LEVEL))
#endif

// The width of the registers that the current source is compiled for.
#if defined(__AVX512BW__)
#define OL_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define OL_VECTOR_BYTES 32
#else
#define OL_VECTOR_BYTES 16
#endif
