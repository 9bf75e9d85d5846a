// Batches: samples along a new first axis, each read once and written once. A crop or a flip is a
// view of a sample, and costs nothing more. An integer that the batch's dtype can't hold is
// OL_ERROR_OVERFLOW. All calls work from any thread and record no gradient.
// A call that gives a tensor gives the caller one reference.
#ifndef ONLOAN_BATCH_H
#define ONLOAN_BATCH_H

#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

// What is done to each sample. Start from ol_plain_field(). The tensors are on a host place, stay
// the caller's, and may each be NULL.
typedef struct ol_field {
  ol_dtype dtype; // OL_DTYPE_ANY promotes the samples' dtypes, or gives float32 with a mean or std
  int axis_count;
  const int64_t *axes; // transposes each sample; may be NULL
  bool keeps_order;    // lays each sample out as the first one lies in memory, not in C order
  // `(x - mean) / std`, computed in float32 or float64 and rounded once to `dtype`. They broadcast
  // against a sample as it is given, before `axes`.
  const ol_tensor *mean, *std;
  const ol_tensor *pad; // one element, which fills each axis up to the largest sample's length
  int64_t length;       // of the first axis, after `axes`; 0 for the largest sample's
  // One element, which replaces NaN. Without it, a NaN can't become an integer or a bool.
  const ol_tensor *fill;
} ol_field;

// Samples stacked as they are.
static inline ol_field ol_plain_field(void) {
  const ol_field plain = {OL_DTYPE_ANY, 0, NULL, false, NULL, NULL, NULL, 0, NULL};
  return plain;
}

// A batch of the samples, which are on host places. `field` may be NULL. Unless `mask` is NULL, it
// gets int64 ones where a sample has data along its first axis, after `axes`, and zeros elsewhere.
OL_CHECKED ol_status ol_batch_stack(int64_t count, const ol_tensor *const *samples,
                                    const ol_field *field, ol_place place, ol_tensor **batch,
                                    ol_tensor **mask);

// Likewise for the `count` samples at `indices`, from 0, along the first axis of `source`.
OL_CHECKED ol_status ol_batch_gather(const ol_tensor *source, int64_t count, const int64_t *indices,
                                     const ol_field *field, ol_place place, ol_tensor **batch,
                                     ol_tensor **mask);

// ol_batch_gather as pending work, if the batch is large enough to repay that. Errors come now, and
// every use of the batch waits for it. The source may be borrowed, so it is up to the caller not to
// write to it behind onloan's back until then.
OL_CHECKED ol_status ol_batch_gather_queued(const ol_tensor *source, int64_t count,
                                            const int64_t *indices, const ol_field *field,
                                            ol_place place, ol_tensor **batch, ol_tensor **mask);

// Replaces each of `count` positions below `size` by the index that stands there in a shuffle of 0
// to `size`. The shuffle depends only on `size`, `seed` and `epoch`, and takes no memory.
OL_CHECKED ol_status ol_shuffle_indices(int64_t size, uint64_t seed, uint64_t epoch, int64_t count,
                                        int64_t *positions);

OL_EXTERN_C_END

#endif
