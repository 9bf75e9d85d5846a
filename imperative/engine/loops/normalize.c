#include "imperative/engine/loops/normalize.h"

#include "imperative/engine/loops/vector.h"

#include <stdlib.h>

#define NORMALIZE(name, type, operation)                                                           \
  static void name(char *restrict to, const char *restrict from, int64_t count,                    \
                   const ol_moments *moments) {                                                    \
    typedef type loose __attribute__((aligned(1), may_alias));                                     \
    const type *restrict mean = moments->mean, *restrict scale = moments->scale;                   \
    if (moments->per_element)                                                                      \
      for (int64_t i = 0; i < count; i++)                                                          \
        ((loose *)to)[i] = (((const loose *)from)[i] - mean[i]) operation scale[i];                \
    else                                                                                           \
      for (int64_t i = 0; i < count; i++)                                                          \
        ((loose *)to)[i] = (((const loose *)from)[i] - *mean) operation(*scale);                   \
  }
NORMALIZE(multiply_floats, float, *)
NORMALIZE(divide_floats, float, /)
NORMALIZE(divide_doubles, double, /)

#ifdef __AVX2__

enum { LANES = OL_VECTOR_BYTES / sizeof(float), ROWS_AHEAD = 2 };
typedef float floats __attribute__((vector_size(OL_VECTOR_BYTES), aligned(1), may_alias));
typedef int32_t integers __attribute__((vector_size(OL_VECTOR_BYTES)));

// The bytes at `from`, `from + step` and so on, each in a lane of its own.
OL_INLINE integers load_stepped(const char *from, int64_t step) {
  const int span = (int)llabs(step) * (LANES - 1) + 1, first = step < 0 ? span - 1 : 0;
  const char *low = from - first;
  integers places;
  for (int lane = 0; lane < LANES; lane++) places[lane] = first + lane * (int)step;
#if OL_VECTOR_BYTES == 64
  if (step == 1) return (integers)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
  const __m512i bytes = _mm512_maskz_loadu_epi8((UINT64_C(1) << span) - 1, low);
  return (integers)_mm512_maskz_permutexvar_epi8(0x1111111111111111, (__m512i)places, bytes);
#else
  // A shuffle stays within each half, so one half loads the span's start and the other its end.
  __m256i bytes;
  if (span < OL_LANE_BYTES) {
    bytes = _mm256_broadcastq_epi64(_mm_loadl_epi64((const void *)low));
  } else {
    const int skipped = span - OL_LANE_BYTES;
    bytes =
        ol_vector_load_lanes(low, (int64_t[]){step < 0 ? skipped : 0, step < 0 ? 0 : skipped}, 1);
    for (int lane = 0; lane < LANES; lane++)
      places[lane] -= (lane < LANES / 2) == (step < 0) ? skipped : 0;
  }
  return (integers)_mm256_shuffle_epi8(bytes, (__m256i)(places | ~0xff));
#endif
}

typedef struct byte_row {
  float *to;
  const char *from;
  const float *mean, *scale;
  floats one_mean, one_scale;
} byte_row;

OL_INLINE ol_vector normalize_vector(const byte_row *row, int64_t i, int64_t step,
                                     bool per_element) {
  const floats x = __builtin_convertvector(load_stepped(row->from + i * step, step), floats);
  return (ol_vector)(per_element ? (x - *(const floats *)(row->mean + i)) *
                                       *(const floats *)(row->scale + i)
                                 : (x - row->one_mean) * row->one_scale);
}

// The first and last vectors overlap their neighbours, so that those between are aligned.
OL_INLINE void normalize_row(const byte_row *row, int64_t count, int64_t step, bool per_element,
                             bool streams) {
  int64_t i = (int64_t)(-(uintptr_t)row->to % OL_VECTOR_BYTES / sizeof(float));
  if (i) ol_vector_store(row->to, normalize_vector(row, 0, step, per_element));
  if (streams)
    for (; i + LANES <= count; i += LANES)
      ol_vector_stream(row->to + i, normalize_vector(row, i, step, per_element));
  for (; i + LANES <= count; i += LANES)
    ol_vector_store(row->to + i, normalize_vector(row, i, step, per_element));
  if (i < count)
    ol_vector_store(row->to + count - LANES,
                    normalize_vector(row, count - LANES, step, per_element));
}

OL_INLINE void normalize_rows(ol_plane plane, const ol_moments *moments, int64_t step,
                              bool per_element, bool streams) {
  byte_row row = {.mean = moments->mean, .scale = moments->scale};
  row.one_mean = *row.mean - (floats){0};
  row.one_scale = *row.scale - (floats){0};
  const int64_t reach = plane.columns * step;
  for (int64_t r = 0; r < plane.rows; r++) {
    row.to = (float *)(plane.to + r * plane.to_pitch);
    row.from = plane.from + r * plane.from_pitch;
    // The processor's prefetchers lose track of a crop's rows.
    const char *ahead = row.from + ROWS_AHEAD * plane.from_pitch + OL_MIN(reach, 0);
    for (int64_t at = 0; r + ROWS_AHEAD < plane.rows && at < llabs(reach); at += OL_LINE_BYTES)
      __builtin_prefetch(ahead + at);
    normalize_row(&row, plane.columns, step, per_element, streams);
  }
}

static void normalize_singly(const ol_plane *plane, const ol_moments *moments) {
  const float *mean = moments->mean, *scale = moments->scale;
  for (int64_t r = 0; r < plane->rows; r++) {
    float *to = (float *)(plane->to + r * plane->to_pitch);
    const uint8_t *from = (const uint8_t *)plane->from + r * plane->from_pitch;
    for (int64_t i = 0, at = 0; i < plane->columns; i++, at += moments->per_element)
      to[i] = ((float)from[i * plane->from_step] - mean[at]) * scale[at];
  }
}

static void normalize_bytes(const ol_plane *plane, const ol_moments *moments, bool streams) {
#define FOR_STEP(step)                                                                             \
  case step:                                                                                       \
    if (moments->per_element)                                                                      \
      normalize_rows(*plane, moments, step, true, streams);                                        \
    else                                                                                           \
      normalize_rows(*plane, moments, step, false, streams);                                       \
    break;
  // clang-format off
  switch (plane->columns < LANES ? 0 : plane->from_step) {
    FOR_STEP(1) FOR_STEP(3) FOR_STEP(4) FOR_STEP(-1) FOR_STEP(-3) FOR_STEP(-4)
  default:
    normalize_singly(plane, moments);
  }
  // clang-format on
}

#endif

const ol_normalizers OL_AT_LEVEL(ol_normalizers) = {
    multiply_floats,
    divide_floats,
    divide_doubles,
#ifdef __AVX2__
    normalize_bytes,
#endif
};
