// A field and its padding, checked once for any number of batches.
#pragma once

#include "imperative/copy/rules.h"

#include <onloan/batch.h>

// It points to the arrays and the memory that the field and the padding do.
typedef struct ol_batch_spec {
  ol_target target;
  ol_padding padding; // its `axes` aren't NULL
  int64_t length;     // of the padded axes, if the padding has no `lengths`
  int axis_count;
  const int64_t *axes;
  bool keeps_order;
  bool has_companion;   // a mask, or the offsets of packed samples
  ol_number pad;        // its dtype is OL_DTYPE_ANY if there is none
  ol_strided mean, std; // `data` is NULL if there is none
} ol_batch_spec;

// Passes the gate for the field's tensors. `field` and `padding` may be NULL.
OL_CHECKED ol_status ol_batch_spec_init(ol_batch_spec *spec, const ol_field *field,
                                        const ol_padding *padding, bool has_companion);

// Samples stacked as they are.
const ol_batch_spec *ol_plain_spec(void);

static inline bool ol_spec_has_pad(const ol_batch_spec *spec) {
  return spec->pad.dtype != OL_DTYPE_ANY;
}

// Whether samples of that rank may differ along the axis.
static inline bool ol_spec_varies(const ol_batch_spec *spec, int axis, int ndim) {
  const ol_padding *padding = &spec->padding;
  bool is_listed = false;
  for (int i = 0; i < padding->axis_count; i++)
    is_listed |= padding->axes[i] == axis || padding->axes[i] == axis - ndim;
  return is_listed && (spec->target.pads || padding->truncate != OL_SIDE_NONE);
}
