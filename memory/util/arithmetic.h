// Small helpers for integers.
#ifndef OL_MEMORY_UTIL_ARITHMETIC_H
#define OL_MEMORY_UTIL_ARITHMETIC_H

#include <stddef.h>
#include <stdint.h>

// Both may evaluate an argument twice.
#define OL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define OL_MAX(a, b) ((a) > (b) ? (a) : (b))

// `multiple` is a power of two.
static inline size_t ol_round_up(size_t size, size_t multiple) {
  return (size + multiple - 1) & ~(multiple - 1);
}

#endif
