#include "imperative/data/rows.h"

#include <onloan/view.h>
#include <stdlib.h>

enum { BUCKETS_PER_CHUNK = 2 };

void ol_rows_release(ol_rows *self) {
  if (!self || --self->references) return;
  for (const ol_row_chunk *chunk = self->chunks; chunk < self->chunks + self->chunk_count;
       chunk++) {
    ol_tensor_release((ol_tensor *)chunk->values);
    ol_tensor_release((ol_tensor *)chunk->starts);
    ol_tensor_release((ol_tensor *)chunk->ends);
  }
  free(self);
}

static ol_status hold_bounds(const ol_tensor *given, const ol_tensor **held) {
  if (given->ndim != 1 || (given->dtype != OL_INT32 && given->dtype != OL_INT64) ||
      !ol_place_is_host(ol_tensor_place(given)))
    return ol_fail(OL_ERROR_VALUE, "offsets must be a vector of int32 or int64 on a host place");
  *held = ol_tensor_retain((ol_tensor *)given);
  return ol_tensor_pass(given, OL_READ);
}

static bool are_alike(const ol_tensor *a, const ol_tensor *b) {
  return a->dtype == b->dtype && a->swapped == b->swapped &&
         ol_same_shape(a->ndim - 1, a->shape + 1, b->ndim - 1, b->shape + 1) &&
         ol_same_shape(a->ndim, ol_strides(a), b->ndim, ol_strides(b));
}

static ol_status add_chunk(ol_rows *self, const ol_row_chunk *given) {
  const ol_tensor *values = given->values;
  if (values->ndim == 0) return ol_fail(OL_ERROR_VALUE, "a value of rank 0 has no samples");
  if (!ol_place_is_host(ol_tensor_place(values)))
    return ol_fail(OL_ERROR_VALUE, "the samples must be on a host place, not %s",
                   ol_place_name(ol_tensor_place(values)));
  self->are_private &=
      values->references == 1 && ol_allocation_references(values->allocation) == 1 &&
      !ol_allocation_has(values->allocation, OL_ALLOCATION_FAILED | OL_ALLOCATION_STREAMED);
  ol_row_chunk *chunk = &self->chunks[self->chunk_count++];
  *chunk = (ol_row_chunk){.shift = given->shift};
  // Detached, so that the queue's thread never frees a graph.
  OL_TRY(ol_tensor_detach(values, (ol_tensor **)&chunk->values));
  if (given->starts) OL_TRY(hold_bounds(given->starts, &chunk->starts));
  if (given->starts) OL_TRY(hold_bounds(given->ends, &chunk->ends));
  assert(!given->starts || given->starts->size == given->ends->size);
  const ol_tensor *first = self->chunks->values;
  const uintptr_t stride = (uintptr_t)ol_strides(values)[0];
  self->starts[self->chunk_count - 1] =
      (ol_chunk_start){self->count, (int64_t)((uintptr_t)values->data - (uintptr_t)first->data -
                                              (uintptr_t)self->count * stride)};
  self->are_alike &= are_alike(values, first);
  self->contents.dtypes |= ol_dtype_bit(values->dtype);
  if (__builtin_add_overflow(self->count, (given->starts ? given->starts : values)->shape[0],
                             &self->count))
    return ol_fail(OL_ERROR_VALUE, "the rows are too many to count");
  return OL_OK;
}

static void fill_buckets(ol_rows *self) {
  self->starts[self->chunk_count].row = self->count;
  while (self->count >> self->bucket_shift >= BUCKETS_PER_CHUNK * self->chunk_count)
    self->bucket_shift++;
  uint32_t chunk = 0;
  for (int64_t bucket = 0; bucket <= (self->count - 1) >> self->bucket_shift; bucket++) {
    while (self->starts[chunk + 1].row <= bucket << self->bucket_shift) chunk++;
    self->buckets[bucket] = chunk;
  }
}

ol_status ol_rows_create(int64_t count, const ol_row_chunk *chunks, ol_rows **rows) {
  assert(count > 0);
  const size_t each =
      sizeof(ol_row_chunk) + sizeof(ol_chunk_start) + BUCKETS_PER_CHUNK * sizeof(uint32_t);
  ol_rows *self = count < INT32_MAX ? malloc(sizeof *self + (size_t)(count + 1) * each) : NULL;
  if (!self) return ol_fail(OL_ERROR_MEMORY, "out of memory for a list of chunks");
  *self = (ol_rows){.references = 1,
                    .are_alike = true,
                    .are_private = count > 1,
                    .chunks = (ol_row_chunk *)(self + 1)};
  self->starts = (ol_chunk_start *)(self->chunks + count);
  self->buckets = (uint32_t *)(self->starts + count + 1);
  ol_status status = OL_OK;
  for (int64_t i = 0; i < count && status == OL_OK; i++) status = add_chunk(self, &chunks[i]);
  if (status != OL_OK) {
    ol_rows_release(self);
    return status;
  }
  fill_buckets(self);
  *rows = self;
  return OL_OK;
}
