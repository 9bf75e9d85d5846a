// The operators of neural networks. Part of onloan::ops. All calls work from any thread, and give
// the caller one reference to a new tensor on CPUPlace. A NULL context records.
#ifndef ONLOAN_NETWORK_H
#define ONLOAN_NETWORK_H

#include <onloan/context.h>
#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

// NumPy's matmul: the last two axes are matrices and the others broadcast.
OL_CHECKED ol_status ol_matmul(const ol_context *context, const ol_tensor *a, const ol_tensor *b,
                               ol_tensor **result);

// `exp(x) / sum(exp(x))` along `axis`, and its logarithm, without overflow.
OL_CHECKED ol_status ol_softmax(const ol_context *context, const ol_tensor *x, int64_t axis,
                                ol_tensor **result);
OL_CHECKED ol_status ol_log_softmax(const ol_context *context, const ol_tensor *x, int64_t axis,
                                    ol_tensor **result);

// `(x - mean) / sqrt(variance + epsilon) * weight + bias` along the last axis. `weight` and `bias`
// have that axis alone, and either may be NULL.
OL_CHECKED ol_status ol_layer_norm(const ol_context *context, const ol_tensor *x,
                                   const ol_tensor *weight, const ol_tensor *bias, double epsilon,
                                   ol_tensor **result);

// The mean of `-log_softmax(logits)[i, labels[i]]`. `logits` has shape (N, C), and `labels` holds
// integers from 0 to C - 1 in shape (N,) or (N, 1).
OL_CHECKED ol_status ol_cross_entropy(const ol_context *context, const ol_tensor *logits,
                                      const ol_tensor *labels, ol_tensor **result);

typedef enum ol_loss_reduction {
  OL_LOSS_MEAN, // over the rows that aren't ignored; NaN if there are none
  OL_LOSS_SUM,
  OL_LOSS_NONE, // each row's loss, in the shape of the labels
} ol_loss_reduction;

typedef struct ol_loss_options {
  ol_loss_reduction reduction;
  bool ignores; // rows whose label is `ignore_index` have no loss and no gradient
  int64_t ignore_index;
} ol_loss_options;

// ol_cross_entropy, which is what NULL or zeroed options give.
OL_CHECKED ol_status ol_cross_entropy_with(const ol_context *context, const ol_tensor *logits,
                                           const ol_tensor *labels, const ol_loss_options *options,
                                           ol_tensor **result);

// NumPy's take. Negative indices count from the end, and all are checked.
OL_CHECKED ol_status ol_take(const ol_context *context, const ol_tensor *x,
                             const ol_tensor *indices, int64_t axis, ol_tensor **result);

// Integer tensors that broadcast together, each of which indexes one axis.
typedef struct ol_selection {
  int count;
  const int64_t *axes;
  const ol_tensor *const *indices;
  int position; // how many of the other axes come before the indices' own in the result
} ol_selection;

// NumPy's indexing by arrays: `x[:, rows, columns]` has axes 1 and 2, and position 1.
OL_CHECKED ol_status ol_gather(const ol_context *context, const ol_tensor *x,
                               const ol_selection *selection, ol_tensor **result);

OL_EXTERN_C_END
#endif
