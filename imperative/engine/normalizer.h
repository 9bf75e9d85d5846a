// The stage of a copy that computes `(x - mean) / std`. An element's address in the destination
// picks its mean and std, so the stage works behind every way of reading the source.
#pragma once

#include "imperative/engine/checker.h"
#include "imperative/engine/loops/normalize.h"

// Any number of threads may use one at once.
typedef struct ol_normalizer {
  const char *origin; // the destination's lowest address, which the caller sets
  int64_t run;        // adjacent elements of the destination that share an entry of the tables
  int64_t period;     // entries, after which they repeat
  char *mean, *scale; // the tables, of the dtype that it computes in
  bool multiplies;    // in float32, by the reciprocal of the std; otherwise it divides
  ol_normalize_loop *loop;
  ol_converter narrow; // to the destination's dtype
} ol_normalizer;

// `mean` and `std` are host elements in the shape of the destination, or of a part that repeats in
// it, with the axes in the order of its memory. `dtype` is the destination's, a real float, and
// `compute` is float32 or float64. Refuses a std of zero, and what isn't finite.
OL_CHECKED ol_status ol_normalizer_init(ol_normalizer *normalizer, ol_dtype dtype, ol_dtype compute,
                                        const ol_strided *mean, const ol_strided *std);
void ol_normalizer_destroy(const ol_normalizer *normalizer);

// A part of the destination along which the tables are read in one way.
typedef struct ol_stretch {
  const char *begin, *end;
  int64_t entry; // at `begin`
} ol_stretch;

// The moments at `to`. Moves `stretch` there if need be; it may be zeroed at first.
static inline ol_moments ol_find_moments(const ol_normalizer *normalizer, ol_stretch *stretch,
                                         const char *to) {
  const int shift = ol_size_class(normalizer->narrow.to_size);
  const bool per_element = normalizer->run == 1;
  if (to < stretch->begin || to >= stretch->end) {
    const int64_t bytes = (per_element ? normalizer->period : normalizer->run) << shift;
    const int64_t index = (to - normalizer->origin) / bytes;
    stretch->begin = normalizer->origin + index * bytes;
    stretch->end = stretch->begin + bytes;
    stretch->entry = per_element ? 0 : index % normalizer->period;
  }
  const int64_t entry = per_element ? (to - stretch->begin) >> shift : stretch->entry;
  const int64_t offset = entry * normalizer->narrow.from_size;
  return (ol_moments){normalizer->mean + offset, normalizer->scale + offset, per_element};
}

enum { OL_NORMALIZE_AT_ONCE = 256 };

// Converts and normalises at most OL_NORMALIZE_AT_ONCE adjacent elements of one stretch.
void ol_normalize_run(const ol_normalizer *normalizer, const ol_moments *moments,
                      const ol_checker *checker, char *to, const char *from, int64_t count);
