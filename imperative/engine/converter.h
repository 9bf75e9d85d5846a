// Conversion of runs of elements between any two dtypes, with the values that `astype` gives.
#pragma once

#include "imperative/engine/loops/casts.h"
#include "imperative/engine/loops/moves.h"

#include <stdbool.h>

// The longest way is from a swapped bfloat16 over float32 to float16.
enum { OL_MAX_CAST_STEPS = 4 };

// A plain value that owns nothing. Any number of threads may use one at once.
typedef struct ol_converter {
  ol_cast_loop *steps[OL_MAX_CAST_STEPS];
  int step_count; // 0 if the bytes stay as they are
  int to_size, from_size;
} ol_converter;

// Refuses complex to real, which would drop the imaginary part. Complex to bool drops nothing.
static inline OL_CHECKED ol_status ol_conversion_check(ol_dtype to, ol_dtype from) {
  if (ol_dtypes[from].kind != OL_KIND_COMPLEX || ol_dtypes[to].kind == OL_KIND_COMPLEX ||
      to == OL_BOOL)
    return OL_OK;
  return ol_fail(OL_ERROR_TYPE, "converting %s to %s would drop the imaginary part",
                 ol_dtypes[from].name, ol_dtypes[to].name);
}

// For a pair that ol_conversion_check allows. `swapped` is about the source.
void ol_converter_init(ol_converter *converter, ol_dtype to, ol_dtype from, bool swapped);

// Converts `count` elements on the calling thread. Strides are in bytes, of either sign or 0.
// Neither side need be aligned, and they don't overlap.
void ol_convert_run(const ol_converter *converter, char *to, int64_t to_stride, const char *from,
                    int64_t from_stride, int64_t count);

// Likewise for rows of elements. Short rows cost much less this way than one by one.
void ol_convert_plane(const ol_converter *converter, const ol_plane *plane);

// Converts one element.
void ol_convert_value(ol_dtype to_dtype, void *to, ol_dtype from_dtype, const void *from);

// Moves elements of `size` bytes as they are.
static inline void ol_move_plane(const ol_plane *plane, int64_t size) {
  OL_PICK_LEVEL(ol_moves)->plane[ol_size_class(size)](plane);
}

// Cuts a plane into pieces of at most `capacity` elements, in order: whole rows if they fit, and
// otherwise parts of one. Start with a zeroed cutter.
typedef struct ol_plane_cutter {
  int64_t row, column;
} ol_plane_cutter;

static inline bool ol_cut_plane(const ol_plane *plane, int64_t capacity, ol_plane_cutter *at,
                                ol_plane *piece) {
  if (at->row == plane->rows) return false;
  *piece = *plane;
  piece->to += at->row * plane->to_pitch + at->column * plane->to_step;
  piece->from += at->row * plane->from_pitch + at->column * plane->from_step;
  piece->rows -= at->row;
  piece->columns -= at->column;
  if (plane->columns > capacity) piece->rows = 1;
  if (piece->columns > capacity) {
    at->column += piece->columns = capacity;
    return true;
  }
  if (piece->rows * piece->columns > capacity) piece->rows = capacity / piece->columns;
  *at = (ol_plane_cutter){at->row + piece->rows, 0};
  return true;
}

// Moves the plane's source elements next to each other at `packed`.
static inline void ol_pack_plane(ol_plane plane, int64_t size, char *packed) {
  plane.to = packed;
  plane.to_step = size;
  plane.to_pitch = plane.columns * size;
  ol_move_plane(&plane, size);
}
