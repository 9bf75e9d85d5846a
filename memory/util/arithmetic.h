// Small helpers for integers.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Both may evaluate an argument twice.
#define OL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define OL_MAX(a, b) ((a) > (b) ? (a) : (b))

// `multiple` is a power of two.
static inline size_t ol_round_up(size_t size, size_t multiple) {
  return (size + multiple - 1) & ~(multiple - 1);
}

// Mixes every bit of `value` into the high bits of the result.
static inline uint64_t ol_hash(uint64_t value) {
  const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15), spread = value * golden_ratio;
  return (spread ^ spread >> 32) * golden_ratio;
}
