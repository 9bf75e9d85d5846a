#include "imperative/autograd/snapshot.h"

#include "imperative/copy/copy.h"
#include "imperative/engine/iterator.h"

#include <onloan/view.h>
#include <string.h>

// The bytes that `value` reaches, as one run of its dtype.
static ol_status view_reach(const ol_tensor *value, ol_reach reach, ol_tensor **run) {
  const int64_t itemsize = ol_itemsize(value), length = (reach.high - reach.low) / itemsize;
  return ol_tensor_restride(value, reach.low, 1, &length, &itemsize, run);
}

// `value` without the axes along which it only repeats.
static ol_status view_distinct(const ol_tensor *value, ol_tensor **distinct) {
  int64_t shape[OL_MAX_RANK];
  const ol_strided elements = ol_elements(value);
  ol_without_repeats(&elements, shape);
  return ol_tensor_restride(value, 0, value->ndim, shape, ol_strides(value), distinct);
}

ol_status ol_snapshot(const ol_tensor *value, const char *reason, ol_tensor **result) {
  const ol_reach reach = ol_reach_of(value);
  ol_tensor *source = NULL, *copy = NULL;
  OL_TRY(view_distinct(value, &source));
  const bool dense = value->size && reach.high - reach.low <= ol_nbytes(source);
  if (dense) {
    ol_tensor_decref(source);
    OL_TRY(view_reach(value, reach, &source));
  }
  ol_status status = ol_tensor_convert_unasked(source, OL_DTYPE_ANY, ol_cpu_place(), reason, &copy);
  ol_tensor_decref(source);
  OL_TRY(status);
  status = dense ? ol_tensor_restride(copy, -reach.low, value->ndim, value->shape,
                                      ol_strides(value), result)
                 : ol_tensor_broadcast(copy, value->ndim, value->shape, result);
  ol_tensor_decref(copy);
  if (status == OL_OK) (*result)->readonly = true;
  return status;
}

typedef struct comparison {
  int64_t itemsize;
  _Atomic bool differs;
} comparison;

static void compare_run(void *context, char *const *data, const int64_t *strides, int64_t count) {
  comparison *self = context;
  const int64_t piece = strides[0] == self->itemsize && strides[1] == self->itemsize ? count : 1;
  for (int64_t i = 0; i < count && !ol_load_relaxed(&self->differs); i += piece)
    if (memcmp(data[0] + i * strides[0], data[1] + i * strides[1],
               (size_t)(piece * self->itemsize)) != 0)
      self->differs = true;
}

bool ol_snapshot_matches(const ol_tensor *snapshot, const ol_tensor *value) {
  if (snapshot->dtype != value->dtype ||
      !ol_same_shape(snapshot->ndim, snapshot->shape, value->ndim, value->shape))
    return false;
  comparison self = {ol_itemsize(value)};
  const ol_strided both[] = {ol_elements(snapshot), ol_elements(value)};
  ol_iterate(2, both, self.itemsize, compare_run, &self);
  return !self.differs;
}
