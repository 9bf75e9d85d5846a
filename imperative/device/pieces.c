#include "imperative/device/pieces.h"

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

void ol_pieces_init(ol_pieces *pieces, const ol_strided *first, const ol_strided *second,
                    ol_dtype dtype, int64_t capacity) {
  pieces->dtype = dtype;
  pieces->layouts[0] = first;
  pieces->layouts[1] = second;
  ol_iterator *whole = &pieces->whole;
  ol_iterator_init(whole, 2, (ol_strided[]){*first, *second});
  const int64_t room = capacity / ol_dtypes[dtype].size;
  int64_t inner = 1;
  int axis = 0;
  while (axis + 1 < whole->ndim && whole->axes[axis].length <= room / inner)
    inner *= whole->axes[axis++].length;
  const int64_t length = whole->axes[axis].length;
  pieces->axis = axis;
  pieces->step = room / inner;
  pieces->per_axis = divide_up(length, pieces->step);
  pieces->count = whole->size / inner / length * pieces->per_axis;
}

static char *find_start(const ol_pieces *pieces, int layout, int64_t index) {
  const ol_iterator *whole = &pieces->whole;
  const ol_axis *axis = &whole->axes[pieces->axis];
  int64_t offset = index % pieces->per_axis * pieces->step * axis->strides[layout];
  index /= pieces->per_axis;
  for (axis++; axis < whole->axes + whole->ndim; axis++) {
    offset += index % axis->length * axis->strides[layout];
    index /= axis->length;
  }
  return whole->data[layout] + offset;
}

void ol_piece_init(ol_piece *piece, const ol_pieces *pieces, int64_t index, char *buffer) {
  const int ndim = pieces->axis + 1;
  for (int at = 0; at < ndim; at++) {
    const ol_axis *axis = &pieces->whole.axes[pieces->axis - at];
    piece->shape[at] = axis->length;
    for (int k = 0; k < 2; k++) piece->strides[k][at] = axis->strides[k];
  }
  const int64_t left = piece->shape[0] - index % pieces->per_axis * pieces->step;
  piece->shape[0] = left < pieces->step ? left : pieces->step;
  for (int k = 0; k < 2; k++) {
    const ol_strided *layout = pieces->layouts[k];
    piece->parts[k] = (ol_strided){find_start(pieces, k, index),
                                   layout->dtype,
                                   layout->swapped,
                                   ndim,
                                   piece->shape,
                                   piece->strides[k]};
  }
  const ol_dtype dtype = pieces->dtype;
  ol_c_strides(ol_dtypes[dtype].size, ndim, piece->shape, piece->strides[2]);
  piece->packed = (ol_strided){buffer, dtype, false, ndim, piece->shape, piece->strides[2]};
}
