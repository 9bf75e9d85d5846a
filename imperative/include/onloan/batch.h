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
  const int64_t *axes; // transposes each sample, last of all; may be NULL
  bool keeps_order;    // lays each sample out as the first one lies in memory, not in C order
  // `(x - mean) / std`, computed in float32 or float64 and rounded once to `dtype`. They broadcast
  // against a sample as it is given, before `axes`.
  const ol_tensor *mean, *std;
  const ol_tensor *pad; // one element, which fills what a sample lacks along the padded axes
  int64_t length;       // of every padded axis; 0 for the longest sample's
  // One element, which replaces NaN. Without it, a NaN can't become an integer or a bool.
  const ol_tensor *fill;
} ol_field;

// Samples stacked as they are.
static inline ol_field ol_plain_field(void) {
  const ol_field plain = {OL_DTYPE_ANY, 0, NULL, false, NULL, NULL, NULL, 0, NULL};
  return plain;
}

typedef enum ol_side { OL_SIDE_NONE, OL_SIDE_RIGHT, OL_SIDE_LEFT, OL_SIDE_CENTER } ol_side;

// How samples of different shapes share a batch. Start from ol_plain_padding(). Its axes are those
// of a sample as it is given.
typedef struct ol_padding {
  int axis_count;
  const int64_t *axes;    // along which samples may differ; NULL for the first alone
  const int64_t *lengths; // for each of those, or 0 for the longest sample's; NULL for the field's
  int64_t multiple;       // to which the longest sample's length is rounded up
  ol_side side;           // where the padding goes; the centre puts an odd element at the end
  ol_side truncate;       // the end that is cut from a sample beyond its length; none refuses it
  ol_dtype mask_dtype;
  // Joins the samples along their first axis, with no padding and no new axis. In place of the
  // mask it gives their int64 offsets along that axis, of which there is one more than samples.
  bool packs;
} ol_padding;

// The first axis, padded at its end.
static inline ol_padding ol_plain_padding(void) {
  const ol_padding plain = {0, NULL, NULL, 1, OL_SIDE_RIGHT, OL_SIDE_NONE, OL_INT64, false};
  return plain;
}

// A batch of the samples, which are on host places. `field` may be NULL. Unless `mask` is NULL, it
// gets int64 ones where a sample has data along its first axis, and zeros elsewhere.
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

// ol_batch_stack with any padding, which may be NULL. The mask has the batch's axis, and then the
// padded axes in the order that they have in the batch.
OL_CHECKED ol_status ol_batch_stack_padded(int64_t count, const ol_tensor *const *samples,
                                           const ol_field *field, const ol_padding *padding,
                                           ol_place place, ol_tensor **batch, ol_tensor **mask);

// Likewise for ol_batch_gather. Unless `offsets` is NULL, it is a vector of int32 or int64, and
// sample i is the part of `source` from `offsets[i]` up to `offsets[i + 1]`, as in an Arrow list.
OL_CHECKED ol_status ol_batch_gather_padded(const ol_tensor *source, const ol_tensor *offsets,
                                            int64_t count, const int64_t *indices,
                                            const ol_field *field, const ol_padding *padding,
                                            ol_place place, ol_tensor **batch, ol_tensor **mask);

// Replaces each of `count` positions below `size` by the index that stands there in a shuffle of 0
// to `size`. The shuffle depends only on `size`, `seed` and `epoch`, and takes no memory. It is the
// same in every release from 0.3.0 on.
OL_CHECKED ol_status ol_shuffle_indices(int64_t size, uint64_t seed, uint64_t epoch, int64_t count,
                                        int64_t *positions);

OL_EXTERN_C_END

#endif
