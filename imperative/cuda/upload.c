#include "imperative/cuda/upload.h"

#include "imperative/cuda/kernel.h"
#include "imperative/cuda/move.h"
#include "imperative/device/pieces.h"
#include "imperative/device/temporary.h"
#include "imperative/device/transfer.h"
#include "imperative/engine/elements.h"
#include "memory/core/hooks.h"
#include "memory/util/arithmetic.h"

#include <stdlib.h>

// The first piece's filling overlaps with nothing. Smaller pieces would leave threads idle.
enum { WANTED_PIECES = 8, SMALLEST_PIECE = 1 << 20 };

// The kernel's table, which stores each pair once along an axis where neither member varies.
typedef struct table {
  ol_strided members[2]; // the mean and the std, repeated to `shape`
  int64_t member_strides[2][OL_MAX_RANK];
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  int64_t size; // in bytes; 0 if nothing is normalised
} table;

static ol_status plan_member(table *self, int k, const ol_strided *given, const ol_strided *whole) {
  static const float neutral[] = {0, 1};
  ol_strided *member = &self->members[k];
  *member = given ? *given : (ol_strided){(char *)&neutral[k], OL_FLOAT32};
  if (!ol_broadcast_strides(member, whole->ndim, whole->shape, self->member_strides[k]))
    return ol_fail(OL_ERROR_VALUE, "can't broadcast a %s of shape %s to shape %s",
                   k ? "std" : "mean", ol_shape_text(member->ndim, member->shape).text,
                   ol_shape_text(whole->ndim, whole->shape).text);
  member->ndim = whole->ndim;
  member->shape = self->shape;
  member->strides = self->member_strides[k];
  return OL_OK;
}

static ol_status plan_table(table *self, const ol_strided *whole, const ol_upload *upload) {
  self->size = 0;
  if (!upload->mean && !upload->std) return OL_OK;
  OL_TRY(plan_member(self, 0, upload->mean, whole));
  OL_TRY(plan_member(self, 1, upload->std, whole));
  self->size = 2 * (int64_t)ol_dtypes[ol_kernel_arithmetic(whole->dtype)].size;
  for (int axis = whole->ndim; axis-- > 0;) {
    const bool varies = self->member_strides[0][axis] || self->member_strides[1][axis];
    self->shape[axis] = varies ? whole->shape[axis] : 1;
    self->strides[axis] = varies ? self->size : 0;
    self->size *= self->shape[axis];
  }
  return OL_OK;
}

static ol_status send_table(const table *self, ol_place place, const ol_strided *pairs) {
  char *host = malloc((size_t)self->size);
  if (!host) return ol_fail(OL_ERROR_MEMORY, "out of memory for the means and stds");
  for (size_t k = 0; k < 2; k++)
    ol_copy_elements(&(ol_strided){host + k * ol_dtypes[pairs->dtype].size, pairs->dtype, false,
                                   pairs->ndim, self->shape, self->strides},
                     &self->members[k]);
  const int64_t one = 1;
  const ol_strided to = {pairs->data, OL_UINT8, false, 1, &self->size, &one};
  const ol_strided from = {host, OL_UINT8, false, 1, &self->size, &one};
  const ol_status status = ol_transfer_elements(place, &to, ol_cpu_place(), &from);
  free(host);
  return status;
}

static int64_t size_of(const ol_strided *elements) {
  return ol_count_elements(elements) * ol_dtypes[elements->dtype].size;
}

static ol_status send_rows(const ol_stream_context *context, char *device,
                           const ol_upload *upload) {
  const int64_t rows = upload->source.shape[0], size = size_of(&upload->source);
  const int64_t row_size = size / rows;
  const int64_t step = (OL_MAX(size / WANTED_PIECES, SMALLEST_PIECE) - 1) / row_size + 1;
  for (int64_t begin = 0; begin < rows; begin += step) {
    const int64_t end = OL_MIN(begin + step, rows), offset = begin * row_size;
    if (upload->fill) OL_TRY(upload->fill(upload->context, begin, end));
    OL_TRY(ol_cuda_check(ol_cu.cuMemcpyAsync(ol_cuda_address(device + offset),
                                             ol_cuda_address(upload->source.data + offset),
                                             (size_t)((end - begin) * row_size), context->stream),
                         "start a copy"));
  }
  return OL_OK;
}

static ol_status send_directly(ol_place place, char *device, const ol_upload *upload) {
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take(place.device, &context));
  return ol_stream_context_finish(context, send_rows(context, device, upload));
}

// `pairs` and `values` are in scratch memory. `pairs` is NULL if nothing is normalised.
static ol_status send_and_convert(ol_place place, const ol_strided *destination,
                                  const ol_strided *values, const ol_strided *pairs,
                                  const ol_upload *upload) {
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take(place.device, &context));
  ol_status status = send_rows(context, values->data, upload);
  if (status == OL_OK)
    status = pairs ? ol_move_normalized(context, destination, values, pairs)
                   : ol_move(context, destination, values);
  return ol_stream_context_finish(context, status);
}

static ol_status send_through_scratch(ol_place place, const ol_strided *destination,
                                      const ol_upload *upload, const table *moments) {
  const int64_t offset = (int64_t)ol_round_up((size_t)moments->size, OL_DEFAULT_ALIGNMENT);
  ol_temporary scratch;
  OL_TRY(ol_temporary_create(place, offset + size_of(&upload->source), &scratch));
  const ol_strided pairs = {scratch.block.data,
                            ol_kernel_arithmetic(destination->dtype),
                            false,
                            destination->ndim,
                            destination->shape,
                            moments->strides};
  ol_strided values = upload->source;
  values.data = pairs.data + offset;
  ol_status status = moments->size ? send_table(moments, place, &pairs) : OL_OK;
  if (status == OL_OK)
    status = send_and_convert(place, destination, &values, moments->size ? &pairs : NULL, upload);
  ol_temporary_destroy(&scratch);
  return status;
}

ol_status ol_cuda_upload_rows(ol_place place, const ol_strided *destination,
                              const ol_upload *upload) {
  const ol_strided *source = &upload->source;
  table moments;
  OL_TRY(plan_table(&moments, destination, upload));
  if (ol_count_elements(destination) == 0)
    return upload->fill ? upload->fill(upload->context, 0, source->shape[0]) : OL_OK;
  ol_byte_run run;
  void *token = ol_hooks.enter_wait();
  const ol_status status = !moments.size && ol_find_byte_run(destination, source, &run)
                               ? send_directly(place, destination->data, upload)
                               : send_through_scratch(place, destination, upload, &moments);
  ol_hooks.leave_wait(token);
  return status;
}
