// Small copies: every element's source is the sum of two listed offsets.
#include "imperative/engine/plan.h"
#include "imperative/engine/scratch.h"

enum { MAX_SIDE = 256 };

bool ol_copy_small(const ol_copy_plan *plan) {
  const ol_iterator *whole = &plan->iterator;
  if (ol_count_even_axes(whole, whole->ndim) < whole->ndim) return false;
  // The lists are shortest when they are of one length.
  int split = 1;
  int64_t columns = whole->axes[0].length;
  while (split < whole->ndim - 1 &&
         columns * columns * whole->axes[split].length <= 2 * whole->size)
    columns *= whole->axes[split++].length;
  const int64_t rows = (uint32_t)whole->size / (uint32_t)columns,
                size = plan->delivery.converter.from_size;
  if (columns > MAX_SIDE || rows > MAX_SIDE) return false;
  OL_SCRATCH(int64_t, from_columns, 3 * MAX_SIDE);
  int64_t *from_rows = from_columns + MAX_SIDE, *to_rows = from_rows + MAX_SIDE;
  ol_list_offsets(whole->axes, OL_FROM, columns, from_columns);
  ol_list_offsets(whole->axes + split, OL_FROM, rows, from_rows);
  for (int64_t row = 0; row < rows; row++) to_rows[row] = row * columns * size;
  OL_SCRATCH(ol_writer, writer, 1);
  ol_writer_open(writer, &plan->delivery);
  const int64_t at_once = whole->size <= writer->capacity ? rows : writer->capacity / columns;
  for (int64_t row = 0; row < rows; row += at_once) {
    const int64_t count = OL_MIN(at_once, rows - row);
    char *to = whole->data[OL_TO] + row * columns * plan->delivery.step;
    const ol_tile tile = {ol_writer_claim(writer, to, count * columns),
                          whole->data[OL_FROM],
                          count,
                          columns,
                          to_rows,
                          from_rows + row,
                          from_columns};
    OL_PICK_LEVEL(ol_moves)->tile[ol_size_class(size)](&tile);
  }
  ol_writer_close(writer);
  return true;
}
