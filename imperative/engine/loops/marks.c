#include "imperative/engine/loops/marks.h"

#include "memory/util/compiler.h"

#include <string.h>

static void nonzero_bytes(uint64_t *set, const char *from, int64_t count) {
  const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f;
  int64_t i = 0;
  for (; i + 64 <= count; i += 64) {
    uint64_t word = 0;
    for (int part = 0; part < 64; part += 8) {
      uint64_t bytes = 0;
      memcpy(&bytes, from + i + part, sizeof bytes);
      // The product gathers the top bit of each byte into the highest byte.
      const uint64_t tops = (((bytes & low_bits) + low_bits) | bytes) & ~low_bits;
      word |= tops * 0x0002040810204081 >> 56 << part;
    }
    set[i / 64] |= word;
  }
  for (; i < count; i++) set[i / 64] |= (uint64_t)(from[i] != 0) << i % 64;
}

// Most blocks have no such element. That shows at the speed of a plain read, since `hint` then has
// none of `bits` set. Both halves go at once, which shortens the chain of dependent steps.
#define MARK(name, type, hint, bits, test)                                                         \
  static inline type name##_hint(type x, type bias) { return (void)bias, (type)(hint); }           \
  static bool name(uint64_t *set, const char *from, int64_t count, ol_range range) {               \
    typedef type item __attribute__((aligned(1), may_alias));                                      \
    const item *low = (const item *)from, *high = low + count / 2;                                 \
    type hints = 0;                                                                                \
    for (int64_t i = 0; i < count - count / 2; i++)                                                \
      hints |= name##_hint(low[i], (type)range.bias) | name##_hint(high[i], (type)range.bias);     \
    if ((hints & (bits)) == 0) return false;                                                       \
    for (int64_t first = 0; first < count; first += 64) {                                          \
      uint64_t marks = 0;                                                                          \
      for (int64_t i = 0, length = OL_MIN(64, count - first); i < length; i++) {                   \
        const type x = low[first + i];                                                             \
        marks |= (uint64_t)(test) << i;                                                            \
      }                                                                                            \
      set[first / 64] |= marks;                                                                    \
    }                                                                                              \
    return true;                                                                                   \
  }

// Whether more than 53 bits lie between the highest and the lowest that are set.
static inline bool is_inexact(uint64_t magnitude) {
  return magnitude >> 53 >= (magnitude & -magnitude) && magnitude;
}

// Adding the largest mantissa to a magnitude carries into the sign only for a NaN.
#define NAN_PAIR(x) (((x) & 0x7fffffff7fffffff) + 0x007fffff007fffff)
MARK(nan_float32, uint32_t, (x & INT32_MAX) + 0x7fffff, 1U << 31, x << 1 > 0xff000000)
MARK(nan_float64, uint64_t, (x & INT64_MAX) + 0xfffffffffffff, UINT64_C(1) << 63,
     x << 1 > 0xffe0000000000000)
MARK(nan_complex64, uint64_t, NAN_PAIR(x), 0x8000000080000000,
     (NAN_PAIR(x) & 0x8000000080000000) != 0)
MARK(inexact_int64, uint64_t, x + (UINT64_C(1) << 53), UINT64_MAX << 54,
     is_inexact(x >> 63 ? -x : x))
MARK(inexact_uint64, uint64_t, x, UINT64_MAX << 53, is_inexact(x))

#define OUT_OF_RANGE(type)                                                                         \
  MARK(outside_##type, type, x + bias, range.excess, ((type)(x + range.bias) & range.excess) != 0)
OUT_OF_RANGE(uint8_t)
OUT_OF_RANGE(uint16_t)
OUT_OF_RANGE(uint32_t)
OUT_OF_RANGE(uint64_t)

OL_INLINE int64_t fill(char *to, int64_t stride, const uint64_t *set, int64_t count,
                       const void *item, size_t size) {
  char value[16] = {0};
  if (item) memcpy(value, item, size);
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += 64) {
    uint64_t bits = set[first / 64];
    if (!bits) continue;
    found += __builtin_popcountll(bits);
    for (; item && bits; bits &= bits - 1)
      memcpy(to + (first + __builtin_ctzll(bits)) * stride, value, size);
  }
  return found;
}

#define FILL(size)                                                                                 \
  static int64_t fill_##size(char *to, int64_t stride, const uint64_t *set, int64_t count,         \
                             const void *item) {                                                   \
    return fill(to, stride, set, count, item, size);                                               \
  }
FILL(1)
FILL(2)
FILL(4)
FILL(8)
FILL(16)

const ol_mark_loops OL_AT_LEVEL(ol_mark_loops) = {
    nonzero_bytes,
    nan_float32,
    nan_float64,
    nan_complex64,
    inexact_int64,
    inexact_uint64,
    {outside_uint8_t, outside_uint16_t, outside_uint32_t, outside_uint64_t},
    {fill_1, fill_2, fill_4, fill_8, fill_16}};
