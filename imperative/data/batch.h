// The steps that make a batch: plan, allocate, fill, finish.
#pragma once

#include "imperative/engine/normalizer.h"
#include "imperative/tensor/tensor.h"

#include <onloan/batch.h>

// Host elements, which the caller keeps valid until the batch is filled.
typedef struct ol_samples {
  int64_t count;
  const ol_strided *layouts;
  const int64_t *offsets; // if not NULL, sample i is `layouts[0]`, moved by `offsets[i]` bytes
  const int64_t *numbers; // if not NULL, an error names sample i by `numbers[i]`
} ol_samples;

typedef struct ol_item {
  _Alignas(OL_MAX_ITEM_SIZE) char bytes[OL_MAX_ITEM_SIZE];
} ol_item;

// Axes are those of a sample as it is given.
typedef struct ol_batch {
  ol_samples samples;
  ol_place place;
  ol_dtype dtype, sample_dtype; // of `values`, and what the samples' own promote to
  int ndim;
  int64_t sample_size; // in elements, with the padding
  int64_t work;
  bool is_ragged, normalizes, has_fill;
  bool keeps_gil; // the caller may set this, for samples below OL_WORK_WITHOUT_GIL on a host place
  ol_item pad, fill;
  ol_normalizer normalizer;
  ol_tensor *values, *mask;   // NULL until they are allocated
  ol_tensor *moments[2];      // the mean and std for a device to apply; either may be NULL
  uint8_t axes[OL_MAX_RANK];  // in the result's order
  uint8_t order[OL_MAX_RANK]; // in the order of the result's memory, the outermost first
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK]; // of one sample's place in `values`
} ol_batch;

// Checks what doesn't depend on the samples, and passes the gate for the field's tensors.
OL_CHECKED ol_status ol_field_check(const ol_field *field);

// Whether a sample is `[]`, which suits any rank where there is padding.
static inline bool ol_is_empty_list(const ol_strided *sample) {
  return sample->ndim == 1 && sample->shape[0] == 0;
}

// For a field that ol_field_check has passed. After success, end with ol_batch_finish.
OL_CHECKED ol_status ol_batch_plan(ol_batch *batch, const ol_samples *samples,
                                   const ol_field *field, ol_place place);

OL_CHECKED ol_status ol_batch_allocate(ol_batch *batch, bool has_mask, bool no_finalizers);

// Passes no gate.
OL_CHECKED ol_status ol_batch_fill(const ol_batch *batch);

// Frees what the batch holds, and gives its tensors if `status` is OL_OK. Returns `status`.
OL_CHECKED ol_status ol_batch_finish(ol_batch *batch, ol_status status, ol_tensor **values,
                                     ol_tensor **mask);

// The parts of those steps for each kind of place.
OL_CHECKED ol_status ol_batch_fill_range(const ol_batch *batch, int64_t begin, int64_t end);
static inline OL_CHECKED ol_status ol_batch_fill_on_host(const ol_batch *batch) {
  return ol_batch_fill_range(batch, 0, batch->samples.count);
}
OL_CHECKED ol_status ol_batch_plan_upload(ol_batch *batch, const ol_field *field);
OL_CHECKED ol_status ol_batch_upload(const ol_batch *batch);
