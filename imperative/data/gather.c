// Batches of a tensor's rows, made now or on the queue's thread.
#include "imperative/data/gather.h"

#include "imperative/data/batch.h"

#include <inttypes.h>
#include <onloan/view.h>

// Below this, the gather itself is quicker than waking the queue's thread.
enum { LEAST_QUEUED_WORK = 256 << 10 };

typedef struct gathering {
  ol_batch batch;
  ol_tensor *source; // detached, so that the queue's thread never frees a graph
  ol_strided row;
  int64_t offsets[];
} gathering;

// The search has no branch to mispredict, since shuffled rows jump from chunk to chunk.
static inline int64_t offset_of(const ol_rows *rows, int64_t row, int64_t stride) {
  const ol_row_chunk *chunk = rows->chunks;
  for (int64_t left = rows->chunk_count; left > 1; left -= left / 2)
    chunk += chunk[left / 2].first_row <= row ? left / 2 : 0;
  return chunk->offset + (row - chunk->first_row) * stride;
}

static ol_status find_rows(gathering *self, const ol_rows *rows, int64_t count,
                           const int64_t *indices) {
  const ol_tensor *source = self->source;
  const int64_t stride = source->size ? ol_strides(source)[0] : 0;
  for (int64_t i = 0; i < count; i++) {
    if (indices[i] < 0 || indices[i] >= rows->count)
      return ol_fail(OL_ERROR_INDEX, "index %" PRId64 " is out of bounds for %" PRId64 " samples",
                     indices[i], rows->count);
    self->offsets[i] = offset_of(rows, indices[i], stride);
  }
  self->row = (ol_strided){source->data,     source->dtype,     source->swapped,
                           source->ndim - 1, source->shape + 1, ol_strides(source) + 1};
  return OL_OK;
}

static ol_status run(void *context) { return ol_batch_fill(&((gathering *)context)->batch); }

static ol_status finish(gathering *self, ol_status status, ol_tensor **batch, ol_tensor **mask) {
  status = ol_batch_finish(&self->batch, status, batch, mask);
  ol_tensor_decref(self->source);
  free(self);
  return status;
}

static void destroy(void *self) { (void)finish(self, OL_OK, NULL, NULL); }

// On success the job owns `self`.
static ol_status enqueue(gathering *self, ol_tensor **batch, ol_tensor **mask) {
  ol_tensor *values = ol_tensor_retain(self->batch.values);
  ol_tensor *ones = mask ? ol_tensor_retain(self->batch.mask) : NULL;
  const ol_claim claims[] = {{self->source->allocation, OL_READ},
                             {values->allocation, OL_OVERWRITE},
                             {ones ? ones->allocation : NULL, OL_OVERWRITE}};
  const ol_status status = ol_work_enqueue(claims, ones ? 3 : 2,
                                           (ol_job){run, destroy, self, (size_t)ol_nbytes(values)});
  if (status == OL_OK) {
    *batch = values;
    if (mask) *mask = ones;
  } else {
    ol_tensor_release(values);
    ol_tensor_release(ones);
  }
  return status;
}

// A value that is refused is an error in the arguments, so it mustn't come later.
static bool can_queue(const gathering *self) {
  const ol_rules *rules = &self->batch.rules;
  return self->batch.work >= LEAST_QUEUED_WORK &&
         ((rules->has_fill && ol_is_inexact(self->row.dtype)) ||
          !ol_needs_check(rules, self->row.dtype));
}

ol_status ol_batch_gather_rows(const ol_rows *rows, int64_t count, const int64_t *indices,
                               const ol_field *field, ol_place place, bool queues,
                               ol_tensor **batch, ol_tensor **mask) {
  const ol_tensor *source = rows->first;
  if (!ol_place_is_host(ol_tensor_place(source)))
    return ol_fail(OL_ERROR_VALUE, "the samples must be on a host place, not %s",
                   ol_place_name(ol_tensor_place(source)));
  if (count < 1 || count > PTRDIFF_MAX / 16 || !indices)
    return ol_fail(OL_ERROR_VALUE,
                   "a batch needs at least one index, not %" PRId64 " at address %p", count,
                   (const void *)indices);
  gathering *self = malloc(sizeof *self + (size_t)count * sizeof(int64_t));
  if (!self) return ol_fail(OL_ERROR_MEMORY, "out of memory for %" PRId64 " indices", count);
  const ol_field plain = ol_plain_field();
  if (!field) field = &plain;
  const ol_sources samples = {count, &self->row, self->offsets};
  ol_rules rules;
  self->source = NULL;
  ol_status status = ol_tensor_detach(source, &self->source);
  if (status == OL_OK) status = find_rows(self, rows, count, indices);
  if (status == OL_OK) status = ol_field_rules(field, &samples, &rules);
  if (status != OL_OK) {
    ol_tensor_release(self->source);
    free(self);
    return status;
  }
  status = ol_batch_plan(&self->batch, &samples, field, &rules, place);
  self->batch.numbers = indices;
  if (status == OL_OK) status = ol_batch_allocate(&self->batch, mask);
  if (status == OL_OK && queues && can_queue(self)) {
    status = enqueue(self, batch, mask);
    if (status == OL_OK) return OL_OK;
    if (status == OL_ERROR_RUNTIME) status = OL_OK; // the queue could get no thread
  }
  if (status == OL_OK) status = ol_tensor_pass(source, OL_READ);
  return finish(self, status == OL_OK ? run(self) : status, batch, mask);
}

static ol_status gather(const ol_tensor *source, int64_t count, const int64_t *indices,
                        const ol_field *field, ol_place place, bool queues, ol_tensor **batch,
                        ol_tensor **mask) {
  OL_TRY(ol_tensor_check("a gather", source));
  if (source->ndim == 0) return ol_fail(OL_ERROR_VALUE, "a value of rank 0 has no samples");
  const ol_rows rows = {source, source->shape[0], 1, &(ol_row_chunk){0}};
  return ol_batch_gather_rows(&rows, count, indices, field, place, queues, batch, mask);
}

ol_status ol_batch_gather(const ol_tensor *source, int64_t count, const int64_t *indices,
                          const ol_field *field, ol_place place, ol_tensor **batch,
                          ol_tensor **mask) {
  return gather(source, count, indices, field, place, false, batch, mask);
}

ol_status ol_batch_gather_queued(const ol_tensor *source, int64_t count, const int64_t *indices,
                                 const ol_field *field, ol_place place, ol_tensor **batch,
                                 ol_tensor **mask) {
  return gather(source, count, indices, field, place, true, batch, mask);
}
