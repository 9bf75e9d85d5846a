// The inside of a struct or of a column of lists, as Arrow data of its own. Nothing is copied.
#pragma once

#include "imperative/arrow/data.h"

// Sets `row` to the first that is null in a struct or a column of lists, or to -1.
OL_CHECKED ol_status ol_arrow_find_null(const ol_arrow_data *data, int64_t *row);

// One reference to a field of a struct that has no nulls.
OL_CHECKED ol_status ol_arrow_open_field(ol_arrow_data *data, int64_t field,
                                         ol_arrow_data **column);

// Of one array of lists: row i has the items from `starts[i] - first` up to `ends[i] - first`, of
// the `count` that the array has.
typedef struct ol_arrow_bounds {
  ol_tensor *starts, *ends; // NULL if it has no rows
  int64_t first, count;
} ol_arrow_bounds;

// Whether the type is that of lists whose lengths may differ.
bool ol_arrow_has_bounds(const struct ArrowSchema *schema);

// For such data: one reference to the items, and the bounds of each array. `bounds` is zeroed, and
// the caller releases its tensors even after a failure.
OL_CHECKED ol_status ol_arrow_open_lists(ol_arrow_data *data, ol_arrow_bounds *bounds,
                                         ol_arrow_data **items);

// Structs that stand for one of the data's arrays, and keep it alive. Their children are the data's
// own, so the consumer mustn't move those.
void ol_arrow_lend(ol_arrow_data *data, int64_t index, struct ArrowSchema *schema,
                   struct ArrowArray *array);
