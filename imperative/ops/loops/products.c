#include "imperative/ops/loops/products.h"

#include "imperative/engine/scratch.h"
#include "imperative/ops/loops/lanes.h"

#include <stdlib.h>

enum {
  WIDEST_TILE = OL_VECTOR_BYTES == 64 ? 4 : 2, // in vectors; with its rows, it fills the registers
  CHEAP_MASKS = OL_VECTOR_BYTES > 16,          // or else short rows are padded to whole vectors
  WIDE_TILE_ROWS = 6,
  NARROW_TILE_ROWS = 8,
  LAST_TILE_ROWS = 2,
  DOT_ROWS = 4,
  DOT_COLUMNS = 2,
  SHALLOW = 32,            // a depth at which writing `c` is most of the work
  PANEL_BYTES = 24 << 10,  // a gathered part of `b` stays in the first-level cache
  BAND_ROWS = 384,         // not fewer, since each band gathers `b` again
  DEEP_BYTES = 8 << 10,    // a longer row of `a` is cut into parts of the next size
  BAND_DEPTH_BYTES = 1536, // whole panels of any width
  ROWS_AT_ONCE = 8,
  ROW_PREFETCH_BYTES = 512, // short, since several rows are read together
  STAGED_ROWS = 48,         // whole tiles of either height, and whole vectors when transposed
};

#define ELEMENT float
#include "imperative/ops/loops/products_typed.h"
#undef ELEMENT

#define ELEMENT double
#include "imperative/ops/loops/products_typed.h"
#undef ELEMENT

#define ELEMENT uint32_t
#include "imperative/ops/loops/products_typed.h"
#undef ELEMENT

#define ELEMENT uint64_t
#include "imperative/ops/loops/products_typed.h"
#undef ELEMENT

const ol_products OL_AT_LEVEL(ol_products) = {{
    [OL_FLOAT32] = {tiles_float, dots_float, diagonal_float},
    [OL_FLOAT64] = {tiles_double, dots_double, diagonal_double},
    [OL_UINT32] = {tiles_uint32_t, dots_uint32_t, diagonal_uint32_t},
    [OL_UINT64] = {tiles_uint64_t, dots_uint64_t, diagonal_uint64_t},
}};
