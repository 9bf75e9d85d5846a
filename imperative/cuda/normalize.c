// Uploads that the device widens and normalises.
#include "imperative/cuda/kernel.h"
#include "imperative/cuda/move.h"
#include "imperative/cuda/pieces.h"
#include "imperative/cuda/scratch.h"
#include "imperative/cuda/transfer.h"
#include "imperative/engine/elements.h"
#include "memory/core/hooks.h"
#include "memory/util/arithmetic.h"

#include <stdlib.h>

// Elements without gaps, with each repeated one stored once.
typedef struct packed {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK]; // the strides are 0 along repeated axes
  int64_t size;                                     // in bytes
} packed;

typedef struct upload {
  ol_place place;
  const ol_strided *destination, *source;
  ol_strided constants[2]; // the mean and the std, broadcast
  int64_t constant_strides[2][OL_MAX_RANK];
  packed values, table;
} upload;

bool ol_device_converts(ol_dtype to, ol_dtype from) { return ol_kernel_converts(to, from); }

// Keeps the axes in the order of `strides`, so that a source without gaps crosses in one copy.
static void pack(const ol_strided *whole, const int64_t *strides, int64_t itemsize, packed *out) {
  out->size = itemsize;
  for (int axis = 0; axis < whole->ndim; axis++) {
    out->shape[axis] = strides[axis] ? whole->shape[axis] : 1;
    out->size *= out->shape[axis];
  }
  for (int axis = 0; axis < whole->ndim; axis++) {
    out->strides[axis] = strides[axis] ? itemsize : 0;
    for (int other = 0; other < whole->ndim; other++) {
      const int64_t difference = llabs(strides[other]) - llabs(strides[axis]);
      if (difference < 0 || (difference == 0 && other > axis))
        out->strides[axis] *= out->shape[other];
    }
  }
}

static ol_strided describe(const packed *layout, void *data, ol_dtype dtype, int ndim) {
  return (ol_strided){data, dtype, false, ndim, layout->shape, layout->strides};
}

static ol_status broadcast_constant(upload *self, int k, const ol_strided *given) {
  static const float neutral[] = {0, 1};
  const ol_strided *whole = self->destination;
  ol_strided *constant = &self->constants[k];
  *constant = given ? *given : (ol_strided){(char *)&neutral[k], OL_FLOAT32};
  if (ol_dtypes[constant->dtype].kind == OL_KIND_COMPLEX)
    return ol_fail(OL_ERROR_TYPE, "the %s must be real", k ? "std" : "mean");
  if (!ol_broadcast_strides(constant, whole->ndim, whole->shape, self->constant_strides[k]))
    return ol_fail(OL_ERROR_VALUE, "can't broadcast a %s of shape %s to shape %s",
                   k ? "std" : "mean", ol_shape_text(constant->ndim, constant->shape).text,
                   ol_shape_text(whole->ndim, whole->shape).text);
  constant->ndim = whole->ndim;
  constant->shape = self->table.shape;
  constant->strides = self->constant_strides[k];
  return OL_OK;
}

static ol_status send_table(const upload *self, char *device) {
  const ol_dtype dtype = ol_kernel_arithmetic(self->destination->dtype);
  char *host = malloc((size_t)self->table.size);
  if (!host) return ol_fail(OL_ERROR_MEMORY, "out of memory for the means and stds");
  for (size_t k = 0; k < 2; k++) {
    const ol_strided column =
        describe(&self->table, host + k * ol_dtypes[dtype].size, dtype, self->destination->ndim);
    ol_copy_elements(&column, &self->constants[k]);
  }
  const int64_t one = 1;
  const ol_strided to = {device, OL_UINT8, false, 1, &self->table.size, &one};
  const ol_strided from = {host, OL_UINT8, false, 1, &self->table.size, &one};
  const ol_status status = ol_transfer_elements(self->place, &to, ol_cpu_place(), &from);
  free(host);
  return status;
}

// The scratch block has the table, and then the values.
static ol_status run(const upload *self, char *scratch, bool normalizes) {
  const ol_strided *destination = self->destination;
  const int ndim = destination->ndim;
  ol_strided table =
      describe(&self->table, scratch, ol_kernel_arithmetic(destination->dtype), ndim);
  ol_strided values =
      describe(&self->values, scratch + ol_round_up(self->table.size, OL_DEFAULT_ALIGNMENT),
               self->source->dtype, ndim);
  ol_strided distinct = *self->source;
  distinct.shape = values.shape;
  OL_TRY(ol_transfer_elements(self->place, &values, ol_cpu_place(), &distinct));
  if (normalizes) OL_TRY(send_table(self, scratch));
  table.shape = values.shape = destination->shape;
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take(self->place.device, &context));
  return ol_stream_context_finish(
      context, normalizes ? ol_move_normalized(context, destination, &values, &table)
                          : ol_move(context, destination, &values));
}

ol_status ol_upload_normalized(ol_place place, const ol_strided *destination,
                               const ol_strided *source, const ol_strided *mean,
                               const ol_strided *std) {
  if (!ol_kernel_converts(destination->dtype, source->dtype))
    return ol_fail(OL_ERROR_TYPE, "a device can't convert %s to %s", ol_dtypes[source->dtype].name,
                   ol_dtypes[destination->dtype].name);
  upload self = {place, destination, source};
  OL_TRY(broadcast_constant(&self, 0, mean));
  OL_TRY(broadcast_constant(&self, 1, std));
  if (ol_count_elements(destination) == 0) return OL_OK;
  int64_t varies[OL_MAX_RANK];
  for (int axis = 0; axis < destination->ndim; axis++)
    varies[axis] = self.constant_strides[0][axis] || self.constant_strides[1][axis];
  const int64_t pair_size = 2 * (int64_t)ol_dtypes[ol_kernel_arithmetic(destination->dtype)].size;
  pack(destination, varies, pair_size, &self.table);
  pack(destination, source->strides, ol_dtypes[source->dtype].size, &self.values);

  void *token = ol_hooks.enter_wait();
  ol_scratch scratch;
  ol_status status = ol_scratch_create(
      place, (int64_t)ol_round_up(self.table.size, OL_DEFAULT_ALIGNMENT) + self.values.size,
      &scratch);
  if (status == OL_OK) {
    status = run(&self, scratch.block.data, mean || std);
    ol_scratch_destroy(&scratch);
  }
  ol_hooks.leave_wait(token);
  return status;
}
