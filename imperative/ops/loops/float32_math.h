// The float32 functions for which a call into libmvec per register is too slow. They have no
// branches but selects, so loops over them vectorise. The polynomials are minimax fits.
#pragma once

#include "imperative/engine/floats.h"

#include <float.h>
#include <math.h>

#if defined(__FMA__) || defined(FP_FAST_FMA)
#define OL_MULTIPLY_ADD(a, b, c) _Generic((a), float: fmaf, double: fma)(a, b, c)
#else
#define OL_MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

// The coefficients go from the highest power down, and are odd in number. Taking them in pairs
// halves the chain of dependent steps, which is what bounds the speed.
#define OL_DEFINE_POLYNOMIAL(T)                                                                    \
  OL_INLINE T ol_polynomial_##T(T x, const T *terms, int count) {                                  \
    T sum = OL_MULTIPLY_ADD(terms[0], x, terms[1]);                                                \
    _Pragma("GCC unroll 8") for (int i = 2; i < count - 1; i += 2) sum =                           \
        OL_MULTIPLY_ADD(sum, x * x, OL_MULTIPLY_ADD(terms[i], x, terms[i + 1]));                   \
    return OL_MULTIPLY_ADD(sum, x, terms[count - 1]);                                              \
  }
OL_DEFINE_POLYNOMIAL(float)
OL_DEFINE_POLYNOMIAL(double)

// For x from -87 to 0, or NaN. Within two units in the last place.
OL_INLINE float ol_exp_of_negative(float x) {
  static const float series[] = {
      0.00138146128F, 0.00836870986F, 0.0416683874F, 0.166665207F, 0.499999935F, 1, 1};
  // Adding this leaves x / ln 2, rounded and biased as an exponent, in the low bits.
  const float anchor = 0x1.8p23F + 127;
  const float anchored = OL_MULTIPLY_ADD(x, (float)M_LOG2E, anchor), whole = anchored - anchor;
  // ln 2 in two parts, of which the first has an exact product.
  const float rest =
      OL_MULTIPLY_ADD(whole, 2.12194440e-4F, OL_MULTIPLY_ADD(whole, -0.693359375F, x));
  return ol_polynomial_float(rest, series, OL_COUNT_OF(series)) *
         ol_float_from_bits(ol_float_bits(anchored) << 23);
}

OL_INLINE float ol_sigmoid_float(float x) {
  const float power = ol_exp_of_negative(-fabsf(x)), small = fabsf(x) > 87 ? 0 : power;
  return (x < 0 ? small : 1) / (1 + small);
}

// The logarithm of the normal distribution's tail beyond |x| <= 6, which is nearly a parabola.
OL_INLINE float ol_log_normal_tail(float x) {
  static const float series[] = {-5.95362562e-07F, 1.04107594e-05F, -4.78433364e-05F,
                                 -0.000289534948F, 0.00514171312F,  -0.0365459676F,
                                 -0.318252926F,    -0.79788958F,    (float)-M_LN2};
  return ol_polynomial_float(fabsf(x), series, OL_COUNT_OF(series));
}

// The normal distribution function, to 2e-7.
OL_INLINE float ol_normal_float(float x, float log_tail) {
  const float fitted = ol_exp_of_negative(log_tail), tail = fabsf(x) > 6 ? 0 : fitted;
  return x < 0 ? tail : 1 - tail;
}

// For x that isn't negative, to 5e-12 of the result.
OL_INLINE double ol_log2_of_float(float x) {
  static const double series[] = {0.340738388928977, 0.411672216089783, 0.577083594500943,
                                  0.961796673283969, 2.88539008179014};
  const uint32_t root_half = 0x3f3504f3; // so that mantissas lie on both sides of 1
  const uint32_t bits = ol_float_bits(x < FLT_MIN ? x * 0x1p24F : x) - root_half;
  const float finite = (float)((int32_t)bits >> 23) - (x < FLT_MIN ? 24.0F : 0.0F);
  const float special = x == 0 ? -INFINITY : x;
  const float exponent = ((x > 0) & (x < INFINITY)) ? finite : special;
  const double mantissa = ol_float_from_bits((bits & 0x7fffff) + root_half);
  const double ratio = (mantissa - 1) / (mantissa + 1);
  return OL_MULTIPLY_ADD(ratio, ol_polynomial_double(ratio * ratio, series, OL_COUNT_OF(series)),
                         (double)exponent);
}

OL_INLINE float ol_exp2_to_float(double x) {
  static const double series[] = {0.000153533617218387,
                                  0.00133988744781109,
                                  0.00961843735893315,
                                  0.0555033247092345,
                                  0.240226479136102,
                                  0.693147202855194,
                                  1};
  const double low = x < -200 ? -200 : x, limited = low > 200 ? 200 : low;
  const double anchor = 0x1.8p52 + 1023, anchored = limited + anchor;
  return (float)(ol_polynomial_double(limited - (anchored - anchor), series, OL_COUNT_OF(series)) *
                 ol_double_from_bits(ol_double_bits(anchored) << 52));
}

// powf, given exponent * log2(|base|). In float64 that is so precise that whole powers come out
// exact.
OL_INLINE float ol_power_float(float base, float exponent, double log2_result) {
  const float size = fabsf(base);
  const bool whole = truncf(exponent) == exponent,
             odd = whole & (truncf(exponent / 2) != exponent / 2);
  const float general = ol_exp2_to_float(log2_result);
  const float magnitude = ((size == 1) | (exponent == 0)) ? 1 : general;
  const bool undefined = (base < 0) & (size < INFINITY) & !whole;
  return magnitude * (odd ? copysignf(1, base) : 1) + (undefined ? NAN : -0.0F);
}
