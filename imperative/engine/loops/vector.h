// The few vector operations that compilers don't find by themselves, at the current level's width,
// for x86-64 and 64-bit Arm. A vector is made of lanes of 16 bytes. Scalar loops serve elsewhere.
#pragma once

#include "imperative/engine/isa.h"
#include "memory/util/compiler.h"

#include <stdbool.h>

typedef long long ol_vector __attribute__((vector_size(OL_VECTOR_BYTES)));
typedef long long ol_loose_vector
    __attribute__((vector_size(OL_VECTOR_BYTES), aligned(1), may_alias));

OL_INLINE ol_vector ol_vector_load(const void *from) { return *(const ol_loose_vector *)from; }

OL_INLINE void ol_vector_store(void *to, ol_vector value) { *(ol_loose_vector *)to = value; }

#if defined(__x86_64__)
#include <immintrin.h>

#if OL_VECTOR_BYTES == 64
#define OL_INTRINSIC(name) _mm512_##name
#define OL_WHOLE_INTRINSIC(name) _mm512_##name##_si512
#elif OL_VECTOR_BYTES == 32
#define OL_INTRINSIC(name) _mm256_##name
#define OL_WHOLE_INTRINSIC(name) _mm256_##name##_si256
#else
#define OL_INTRINSIC(name) _mm_##name
#define OL_WHOLE_INTRINSIC(name) _mm_##name##_si128
#endif

#define OL_ZIP(a, b, high, bits, count)                                                            \
  ((high) ? OL_INTRINSIC(unpackhi_epi##bits)(a, b) : OL_INTRINSIC(unpacklo_epi##bits)(a, b))

// Goes around the cache. `to` is aligned.
OL_INLINE void ol_vector_stream(void *to, ol_vector value) {
  OL_WHOLE_INTRINSIC(stream)(to, value);
}

#elif defined(__AARCH64EL__)
#include <arm_neon.h>

#define OL_ZIP(a, b, high, bits, count)                                                            \
  (ol_vector)((high)                                                                               \
                  ? vzip2q_u##bits((uint##bits##x##count##_t)(a), (uint##bits##x##count##_t)(b))   \
                  : vzip1q_u##bits((uint##bits##x##count##_t)(a), (uint##bits##x##count##_t)(b)))
#endif

// Lane k comes from `from + offsets[k * step]`.
OL_INLINE ol_vector ol_vector_load_lanes(const char *from, const int64_t *offsets, int64_t step) {
#if OL_VECTOR_BYTES == 64
  __m512i lanes = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(from + offsets[0])));
  lanes = _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + offsets[step])), 1);
  lanes = _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + offsets[2 * step])), 2);
  return _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + offsets[3 * step])), 3);
#elif OL_VECTOR_BYTES == 32
  const __m256i lanes = _mm256_castsi128_si256(_mm_loadu_si128((const void *)(from + offsets[0])));
  return _mm256_inserti128_si256(lanes, _mm_loadu_si128((const void *)(from + offsets[step])), 1);
#else
  (void)step;
  return ol_vector_load(from + offsets[0]);
#endif
}

#ifdef OL_ZIP
#define OL_HAVE_VECTOR_ZIP
// Within each lane, interleaves the low or the high halves of the elements of `a` and `b`.
OL_INLINE ol_vector ol_vector_zip(ol_vector a, ol_vector b, bool high, int64_t size) {
  if (size == 1) return OL_ZIP(a, b, high, 8, 16);
  if (size == 2) return OL_ZIP(a, b, high, 16, 8);
  return size == 4 ? OL_ZIP(a, b, high, 32, 4) : OL_ZIP(a, b, high, 64, 2);
}
#endif

#if defined(__F16C__) || defined(__AARCH64EL__)
#define OL_HAVE_VECTOR_HALVES
// A vector of float32 from half a vector of float16, and back.
OL_INLINE void ol_vector_widen_halves(void *to, const void *from) {
#if OL_VECTOR_BYTES == 64
  _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from)));
#elif OL_VECTOR_BYTES == 32
  _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from)));
#else
  ol_vector_store(to, (ol_vector)vcvt_f32_f16((float16x4_t)vld1_u8(from)));
#endif
}

OL_INLINE void ol_vector_narrow_to_halves(void *to, const void *from) {
#if OL_VECTOR_BYTES == 64
  _mm256_storeu_si256(to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
#elif OL_VECTOR_BYTES == 32
  _mm_storeu_si128(to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
#else
  vst1_u8(to, (uint8x8_t)vcvt_f16_f32((float32x4_t)ol_vector_load(from)));
#endif
}
#endif

#if defined(__AVX2__) || defined(__AARCH64EL__)
#define OL_HAVE_VECTOR_SHUFFLE
// Merges into `so_far` the bytes of `value` that `bytes` names; an index with its top bit set names
// none. AVX2 can index only within a lane, so there `words` first brings 4-byte words to each lane.
OL_INLINE ol_vector ol_vector_shuffle(ol_vector so_far, ol_vector value, const uint32_t *words,
                                      ol_vector bytes) {
  (void)words;
#if OL_VECTOR_BYTES == 64
  return _mm512_mask_permutexvar_epi8(so_far, ~_mm512_movepi8_mask(bytes), bytes, value);
#elif OL_VECTOR_BYTES == 32
  value = _mm256_permutevar8x32_epi32(value, ol_vector_load(words));
  return so_far | _mm256_shuffle_epi8(value, bytes);
#else
  return so_far | (ol_vector)vqtbl1q_u8((uint8x16_t)value, (uint8x16_t)bytes);
#endif
}
#endif
