// Conversions of the small floating-point formats, bit for bit as NumPy and ml_dtypes do them.
// They have no branches but selects, so loops over them vectorise.
#pragma once

#include "memory/util/compiler.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

OL_INLINE uint32_t ol_float_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

OL_INLINE float ol_float_from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

OL_INLINE uint64_t ol_double_bits(double value) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

OL_INLINE double ol_double_from_bits(uint64_t bits) {
  double value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

enum { OL_FLOAT_INFINITY = 0x7f800000, OL_FLOAT_QUIET_NAN = 0x7fc00000 };

// Signed, since SSE2 and AVX2 compare only signed integers.
OL_INLINE int32_t ol_float_magnitude(float value) {
  return (int32_t)(ol_float_bits(value) & 0x7fffffff);
}

// Rounds a float's magnitude to the nearest even code of a format with `digits` bits of mantissa.
// The caller deals with codes beyond the format's range.
OL_INLINE int32_t ol_round_magnitude(int32_t magnitude, int digits, int bias) {
  const int dropped = 23 - digits;
  const int32_t rebiased = magnitude - ((127 - bias) << 23);
  const int32_t normal =
      (rebiased + (1 << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
  // Adding a float whose last place is the smallest subnormal makes the hardware round.
  const uint32_t anchor = (uint32_t)(128 - bias + dropped) << 23;
  const float anchored = ol_float_from_bits((uint32_t)magnitude) + ol_float_from_bits(anchor);
  return magnitude < (128 - bias) << 23 ? (int32_t)(ol_float_bits(anchored) - anchor) : normal;
}

// The float bits of a finite, unsigned code of such a format.
OL_INLINE uint32_t ol_widen_magnitude(int32_t code, int digits, int bias) {
  const float smallest = ol_float_from_bits((uint32_t)(128 - bias - digits) << 23);
  const uint32_t normal = (uint32_t)((code << (23 - digits)) + ((127 - bias) << 23));
  return code < 1 << digits ? ol_float_bits((float)code * smallest) : normal;
}

// float16 keeps what it can of a NaN's payload, and a signalling NaN stays one.
OL_INLINE float ol_half_to_float(uint16_t half) {
  const int32_t code = half & 0x7fff;
  const uint32_t magnitude =
      code >= 0x7c00 ? (uint32_t)code << 13 | OL_FLOAT_INFINITY : ol_widen_magnitude(code, 10, 15);
  return ol_float_from_bits(magnitude | (uint32_t)(half & 0x8000) << 16);
}

OL_INLINE uint16_t ol_half_from_float(float value) {
  const int32_t magnitude = ol_float_magnitude(value);
  const int32_t rounded = ol_round_magnitude(magnitude, 10, 15);
  const int32_t payload = magnitude >> 13 & 0x3ff;
  const int32_t beyond = magnitude > OL_FLOAT_INFINITY ? 0x7c00 + payload + (payload == 0) : 0x7c00;
  return (uint16_t)((uint32_t)(rounded < 0x7c00 ? rounded : beyond) |
                    (ol_float_bits(value) >> 16 & 0x8000));
}

OL_INLINE double ol_half_to_double(uint16_t half) {
  const uint64_t nan = (uint64_t)(half | 0x7fc00U | (half & 0x8000U) << 6 | 0x180000U) << 42;
  return (half & 0x7fff) > 0x7c00 ? ol_double_from_bits(nan) : (double)ol_half_to_float(half);
}

// Rounds to the float whose last bit is set if anything was lost, so that a second rounding, to a
// shorter format, can't mistake it for a tie.
OL_INLINE float ol_odd_float(double value) {
  const float nearest = (float)value;
  const uint32_t toward_zero = ol_float_bits(nearest) - (fabs((double)nearest) > fabs(value));
  return ol_float_from_bits(toward_zero | ((double)nearest != value));
}

// The same on bits: clears the last `count`, and sets the one above them if any was set.
OL_INLINE uint64_t ol_odd_bits(uint64_t bits, int count) {
  const uint64_t cut = (UINT64_C(1) << count) - 1;
  return (bits | ((bits & cut) + cut)) & ~cut;
}

// A quicker ol_odd_float, which is right for the values that are normal as floats.
OL_INLINE float ol_odd_normal_float(double value) {
  return (float)ol_double_from_bits(ol_odd_bits(ol_double_bits(value), 29));
}

OL_INLINE uint16_t ol_half_from_double(double value) {
  const uint64_t bits = ol_double_bits(value);
  const uint32_t nan =
      (uint32_t)(bits >> 29 & 0x7fffffff) | (uint32_t)(bits >> 32 & 0x80000000) | 1;
  return ol_half_from_float(value != value ? ol_float_from_bits(nan) : ol_odd_normal_float(value));
}

OL_INLINE float ol_bfloat_to_float(uint16_t bfloat) {
  return ol_float_from_bits((uint32_t)bfloat << 16);
}

// A NaN keeps only its sign.
OL_INLINE uint16_t ol_bfloat_from_float(float value) {
  const uint32_t bits = ol_float_bits(value);
  const uint32_t nan = (bits & 0x80000000) | OL_FLOAT_QUIET_NAN;
  return (uint16_t)((value != value ? nan : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// What a float8 format does with its last codes.
typedef enum ol_float8_style {
  OL_FLOAT8_IEEE, // the top exponent holds infinity and NaNs
  OL_FLOAT8_FN,   // no infinity; all ones is NaN
  OL_FLOAT8_FNUZ, // no infinity; what would be -0 is NaN
} ol_float8_style;

OL_INLINE float ol_float8_to_float(uint8_t byte, int digits, int bias, ol_float8_style style) {
  const int32_t code = byte & 0x7f, infinity = 0x80 - (1 << digits);
  const bool is_nan = style == OL_FLOAT8_IEEE ? code > infinity
                      : style == OL_FLOAT8_FN ? code == 0x7f
                                              : byte == 0x80;
  uint32_t magnitude = ol_widen_magnitude(code, digits, bias);
  if (style == OL_FLOAT8_IEEE) magnitude = code == infinity ? OL_FLOAT_INFINITY : magnitude;
  return ol_float_from_bits((is_nan ? OL_FLOAT_QUIET_NAN : magnitude) | (uint32_t)(byte >> 7)
                                                                            << 31);
}

// Too large a value becomes infinity, or NaN where there is none.
OL_INLINE uint8_t ol_float8_from_float(float value, int digits, int bias, ol_float8_style style) {
  const int32_t magnitude = ol_float_magnitude(value);
  const int32_t sign = (int32_t)(ol_float_bits(value) >> 24 & 0x80);
  const int32_t beyond = style == OL_FLOAT8_IEEE ? 0x80 - (1 << digits)
                         : style == OL_FLOAT8_FN ? 0x7f
                                                 : 0x80;
  int32_t code = ol_round_magnitude(magnitude, digits, bias);
  code = code < beyond ? code : beyond;
  if (style == OL_FLOAT8_IEEE) code |= magnitude > OL_FLOAT_INFINITY ? 1 << (digits - 1) : 0;
  return (uint8_t)(style == OL_FLOAT8_FNUZ && code == 0 ? 0 : code | sign);
}

// e8m0 is a bare exponent: it has no sign and no zero, and those become NaN.
OL_INLINE float ol_e8m0_to_float(uint8_t byte) {
  const uint32_t power = byte ? (uint32_t)byte << 23 : 0x400000;
  return ol_float_from_bits(byte == 0xff ? OL_FLOAT_QUIET_NAN : power);
}

OL_INLINE uint8_t ol_e8m0_from_float(float value) {
  const uint32_t bits = ol_float_bits(value);
  const uint32_t code = bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
  return (uint8_t)(bits - 1 >= OL_FLOAT_INFINITY ? 0xff : code);
}
