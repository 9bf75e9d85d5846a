// The few vector operations that compilers don't find by themselves, at the current level's width.
// A vector is made of lanes of 16 bytes. Without SSE2 none of this exists, and scalar loops serve.
#ifndef OL_IMPERATIVE_ENGINE_LOOPS_VECTOR_H
#define OL_IMPERATIVE_ENGINE_LOOPS_VECTOR_H

#include "imperative/engine/isa.h"
#include "memory/util/compiler.h"

#ifdef __SSE2__
#include <immintrin.h>

#if OL_VECTOR_BYTES == 64
typedef __m512i ol_vector;
#define OL_INTRINSIC(name) _mm512_##name
#define OL_WHOLE_INTRINSIC(name) _mm512_##name##_si512
#elif OL_VECTOR_BYTES == 32
typedef __m256i ol_vector;
#define OL_INTRINSIC(name) _mm256_##name
#define OL_WHOLE_INTRINSIC(name) _mm256_##name##_si256
#else
typedef __m128i ol_vector;
#define OL_INTRINSIC(name) _mm_##name
#define OL_WHOLE_INTRINSIC(name) _mm_##name##_si128
#endif

OL_INLINE ol_vector ol_vector_load(const void *from) { return OL_WHOLE_INTRINSIC(loadu)(from); }

OL_INLINE void ol_vector_store(void *to, ol_vector value) { OL_WHOLE_INTRINSIC(storeu)(to, value); }

// Goes around the cache. `to` is aligned.
OL_INLINE void ol_vector_stream(void *to, ol_vector value) {
  OL_WHOLE_INTRINSIC(stream)(to, value);
}

// Lane k comes from `from + offsets[k * step]`.
OL_INLINE ol_vector ol_vector_load_lanes(const char *from, const int64_t *offsets, int64_t step) {
  const __m128i first = _mm_loadu_si128((const void *)(from + offsets[0]));
#if OL_VECTOR_BYTES == 64
  __m512i lanes = _mm512_castsi128_si512(first);
  lanes = _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + offsets[step])), 1);
  lanes = _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + offsets[2 * step])), 2);
  return _mm512_inserti32x4(lanes, _mm_loadu_si128((const void *)(from + offsets[3 * step])), 3);
#elif OL_VECTOR_BYTES == 32
  return _mm256_inserti128_si256(_mm256_castsi128_si256(first),
                                 _mm_loadu_si128((const void *)(from + offsets[step])), 1);
#else
  (void)step;
  return first;
#endif
}

// Within each lane, interleaves the first or the last halves of the elements of `a` and `b`.
OL_INLINE ol_vector ol_vector_zip_low(ol_vector a, ol_vector b, int64_t size) {
  if (size == 1) return OL_INTRINSIC(unpacklo_epi8)(a, b);
  if (size == 2) return OL_INTRINSIC(unpacklo_epi16)(a, b);
  return size == 4 ? OL_INTRINSIC(unpacklo_epi32)(a, b) : OL_INTRINSIC(unpacklo_epi64)(a, b);
}

OL_INLINE ol_vector ol_vector_zip_high(ol_vector a, ol_vector b, int64_t size) {
  if (size == 1) return OL_INTRINSIC(unpackhi_epi8)(a, b);
  if (size == 2) return OL_INTRINSIC(unpackhi_epi16)(a, b);
  return size == 4 ? OL_INTRINSIC(unpackhi_epi32)(a, b) : OL_INTRINSIC(unpackhi_epi64)(a, b);
}

#ifdef __F16C__
// A vector of float32 from half a vector of float16, and back.
OL_INLINE void ol_vector_widen_halves(void *to, const void *from) {
#if OL_VECTOR_BYTES == 64
  _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from)));
#else
  _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from)));
#endif
}

OL_INLINE void ol_vector_narrow_to_halves(void *to, const void *from) {
#if OL_VECTOR_BYTES == 64
  _mm256_storeu_si256(to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
#else
  _mm_storeu_si128(to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
#endif
}
#endif

#ifdef __AVX2__
// Merges into `so_far` the bytes of `value` that `bytes` names; an index with its top bit set names
// none. AVX2 can index only within a lane, so there `words` first brings 4-byte words to each lane.
OL_INLINE ol_vector ol_vector_shuffle(ol_vector so_far, ol_vector value, __m256i words,
                                      ol_vector bytes) {
#if OL_VECTOR_BYTES == 64
  (void)words;
  return _mm512_mask_permutexvar_epi8(so_far, ~_mm512_movepi8_mask(bytes), bytes, value);
#else
  return so_far | _mm256_shuffle_epi8(_mm256_permutevar8x32_epi32(value, words), bytes);
#endif
}
#endif

#endif
#endif
