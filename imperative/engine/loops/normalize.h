// The table of loops that normalise, which is built for each instruction set. No address need be
// aligned, and source and destination don't overlap.
#pragma once

#include "imperative/engine/loops/moves.h"

// A mean and a scale for each element of a row, or one pair for all of them.
typedef struct ol_moments {
  const void *mean, *scale;
  bool per_element;
} ol_moments;

typedef void ol_normalize_loop(char *to, const char *from, int64_t count,
                               const ol_moments *moments);

typedef struct ol_normalizers {
  ol_normalize_loop *multiply_floats;                // (x - mean) * scale
  ol_normalize_loop *divide_floats, *divide_doubles; // (x - mean) / scale
  // `multiply_floats` straight from uint8, into adjacent elements. It reads no byte outside a row's
  // range. NULL where the level lacks the instructions.
  void (*bytes)(const ol_plane *plane, const ol_moments *moments, bool streams);
} ol_normalizers;

// Whether `bytes` takes the step: that of planes, or of one channel of RGB or RGBA, maybe flipped.
static inline bool ol_is_pixel_step(int64_t step) {
  return step == 1 || step == 3 || step == 4 || step == -1 || step == -3 || step == -4;
}

OL_DECLARE_LEVELS(const ol_normalizers, ol_normalizers);
