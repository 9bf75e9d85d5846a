// Arrow data as a tensor, or as a column of a table.
#pragma once

#include "imperative/arrow/data.h"
#include "imperative/copy/table.h"

enum { OL_ARROW_WHOLE = -1 };

// What `wanted` is below: the dtype that decimals are decoded for, or OL_DTYPE_ANY.
static inline ol_dtype ol_arrow_wanted(const ol_target *target) {
  return target->normalizes ? OL_FLOAT64 : target->dtype;
}

// Refuses what ol_arrow_convert would for its type alone, so that a stream needn't be used up.
OL_CHECKED ol_status ol_arrow_check_types(const struct ArrowSchema *schema, ol_dtype wanted);

// The whole data, or one field of a table. A shared tensor keeps its own dtype, whatever the
// request says. A single column is always shared if it can be.
OL_CHECKED ol_status ol_arrow_convert(ol_arrow_data *data, int64_t field, ol_table_request *request,
                                      ol_tensor **tensor);

// If each chunk of the whole data, or of one field, can be shared: a tensor for each that isn't
// empty. `tensors` has room for `data->count`. The caller releases `count`, even after a failure.
OL_CHECKED ol_status ol_arrow_share_chunks(ol_arrow_data *data, int64_t field, ol_tensor **tensors,
                                           int64_t *count);

// Describes the whole data, or one field, in `column`. It must be of numbers, not of lists.
OL_CHECKED ol_status ol_arrow_add_column(const ol_arrow_data *data, int64_t field, ol_dtype wanted,
                                         ol_table *table, ol_column *column);

// ol_table_convert, for a table whose memory belongs to `data`. That is NULL unless it
// `shares_columns`.
OL_CHECKED ol_status ol_arrow_convert_table(ol_arrow_data *data, ol_table *table,
                                            ol_table_request *request, ol_tensor **tensor);
