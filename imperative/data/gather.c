#include "imperative/data/gather.h"

#include "imperative/data/batch.h"

#include <inttypes.h>
#include <string.h>

// Below this, the gather itself is quicker than waking the queue's thread.
enum { LEAST_QUEUED_WORK = 256 << 10 };

typedef struct gathering {
  ol_batch batch;
  ol_rows *rows;
  ol_row_selection selection;
  ol_sources samples;
  // These follow the struct. Rows of one layout need only the first of `layouts` and of `shapes`.
  int64_t *offsets, *shapes;
  ol_strided *layouts;
} gathering;

static ol_strided row_of(const ol_tensor *values, int64_t index) {
  const int64_t offset = values->size ? index * ol_strides(values)[0] : 0;
  return (ol_strided){offset ? values->data + offset : values->data,
                      values->dtype,
                      values->swapped,
                      values->ndim - 1,
                      values->shape + 1,
                      ol_strides(values) + 1};
}

static void find_like_rows(gathering *self) {
  const ol_rows *rows = self->rows;
  const ol_tensor *first = rows->chunks->values;
  const int64_t *indices = self->selection.indices, count = self->selection.count;
  const uint64_t stride = (uint64_t)ol_strides(first)[0];
  for (int64_t i = 0; i < count; i++) self->offsets[i] = (int64_t)((uint64_t)indices[i] * stride);
  for (int64_t i = 0; rows->chunk_count > 1 && i < count; i++)
    self->offsets[i] = (int64_t)((uint64_t)self->offsets[i] +
                                 (uint64_t)rows->starts[ol_find_chunk(rows, indices[i])].offset);
  *self->layouts = row_of(first, 0);
  self->samples.offsets = self->offsets;
}

static inline int64_t bound_at(const ol_tensor *bounds, int64_t index) {
  const char *from = bounds->data + index * ol_strides(bounds)[0];
  int32_t narrow = 0;
  int64_t wide = 0;
  if (bounds->dtype == OL_INT32)
    memcpy(&narrow, from, sizeof narrow);
  else
    memcpy(&wide, from, sizeof wide);
  return wide + narrow;
}

// Returns false if the bounds lie outside the values.
static inline bool find_list(const ol_row_chunk *chunk, int64_t index, int64_t *shape,
                             ol_strided *layout) {
  const ol_tensor *values = chunk->values;
  const uint64_t given = (uint64_t)bound_at(chunk->starts, index);
  const uint64_t length = (uint64_t)bound_at(chunk->ends, index) - given;
  const uint64_t start = length ? given + (uint64_t)chunk->shift : 0,
                 items = (uint64_t)values->shape[0];
  if (start > items || length > items - start) return false;
  shape[0] = (int64_t)length;
  for (int axis = 1; axis < values->ndim; axis++) shape[axis] = values->shape[axis];
  *layout = (ol_strided){row_of(values, (int64_t)start).data,
                         values->dtype,
                         values->swapped,
                         values->ndim,
                         shape,
                         ol_strides(values)};
  return true;
}

static ol_status find_varied_rows(gathering *self) {
  const ol_rows *rows = self->rows;
  const int ndim = rows->chunks->values->ndim;
  bool are_alike = rows->are_alike;
  for (int64_t i = 0; i < self->selection.count; i++) {
    const int64_t at = ol_find_chunk(rows, self->selection.indices[i]);
    const int64_t index = self->selection.indices[i] - rows->starts[at].row;
    ol_strided *layout = &self->layouts[i];
    if (!rows->chunks->starts)
      *layout = row_of(rows->chunks[at].values, index);
    else if (!find_list(&rows->chunks[at], index, self->shapes + i * ndim, layout))
      return ol_fail(OL_ERROR_BUFFER, "the offsets of row %" PRId64 " descend, or are out of range",
                     self->selection.numbers[i]);
    are_alike = are_alike && layout->shape[0] == self->layouts->shape[0];
    self->offsets[i] = (int64_t)((uintptr_t)layout->data - (uintptr_t)self->layouts->data);
  }
  if (are_alike) self->samples.offsets = self->offsets;
  return OL_OK;
}

// A batch of no rows takes its shape from a row of no items.
static void find_no_rows(gathering *self) {
  const ol_row_chunk *first = self->rows->chunks;
  *self->layouts = first->starts ? ol_elements(first->values) : row_of(first->values, 0);
  self->samples.offsets = self->offsets;
  if (!first->starts) return;
  memcpy(self->shapes, first->values->shape, (size_t)first->values->ndim * sizeof(int64_t));
  self->shapes[0] = 0;
  self->layouts->shape = self->shapes;
}

ol_status ol_check_indices(int64_t size, int64_t count, const int64_t *indices) {
  for (int64_t i = 0; i < count; i++)
    if ((uint64_t)indices[i] >= (uint64_t)size)
      return ol_fail(OL_ERROR_INDEX, "index %" PRId64 " is out of bounds for %" PRId64 " rows",
                     indices[i], size);
  return OL_OK;
}

static bool have_one_layout(const ol_rows *rows) {
  return rows->are_alike && !rows->chunks->starts;
}

static gathering *create(ol_rows *rows, ol_row_selection selection) {
  const size_t count = (size_t)selection.count, listed = have_one_layout(rows) ? 1 : count + 1;
  const size_t lengths = rows->chunks->starts ? listed * rows->chunks->values->ndim : 0;
  gathering *self = count > PTRDIFF_MAX / 1024
                        ? NULL
                        : malloc(sizeof *self + (count + lengths) * sizeof(int64_t) +
                                 listed * sizeof(ol_strided));
  if (!self) return NULL;
  self->rows = ol_rows_retain(rows);
  self->selection = selection;
  self->offsets = (int64_t *)(self + 1);
  self->shapes = self->offsets + count;
  self->layouts = (ol_strided *)(self->shapes + lengths);
  self->samples = (ol_sources){selection.count, self->layouts};
  return self;
}

static void release(gathering *self) {
  ol_rows_release(self->rows);
  free(self);
}

static ol_status run(void *context) { return ol_batch_fill(&((gathering *)context)->batch); }

static ol_status finish(gathering *self, ol_status status, ol_tensor **batch,
                        ol_tensor **companion) {
  status = ol_batch_finish(&self->batch, status, batch, companion);
  release(self);
  return status;
}

static void destroy(void *self) { (void)finish(self, OL_OK, NULL, NULL); }

// The allocation of row i, or NULL if the row before had the same.
static ol_allocation *allocation_to_pass(const gathering *self, int64_t i, ol_allocation **last) {
  const ol_rows *rows = self->rows;
  ol_allocation *allocation =
      rows->chunks[ol_find_chunk(rows, self->selection.indices[i])].values->allocation;
  return allocation == *last ? NULL : (*last = allocation);
}

static int64_t count_rows_to_pass(const gathering *self) {
  return self->rows->chunk_count > 1 ? self->selection.count : OL_MIN(self->selection.count, 1);
}

static ol_status pass_rows(const gathering *self) {
  if (self->rows->are_private && !ol_all_claims) return OL_OK;
  ol_allocation *last = NULL;
  for (int64_t i = 0; i < count_rows_to_pass(self); i++)
    if (allocation_to_pass(self, i, &last)) OL_TRY(ol_gate_pass(last, OL_READ));
  return OL_OK;
}

// On success the job owns `self`.
static ol_status enqueue(gathering *self, ol_tensor **batch, ol_tensor **companion) {
  ol_claim *claims = malloc(((size_t)count_rows_to_pass(self) + 2) * sizeof *claims);
  if (!claims) return ol_fail(OL_ERROR_MEMORY, "out of memory for a batch's claims");
  ol_tensor *values = ol_tensor_retain(self->batch.values), *other = self->batch.companion;
  size_t count = 0;
  claims[count++] = (ol_claim){values->allocation, OL_OVERWRITE};
  if (other) claims[count++] = (ol_claim){ol_tensor_retain(other)->allocation, OL_WRITE};
  ol_allocation *last = NULL;
  for (int64_t i = 0; i < count_rows_to_pass(self); i++)
    if (allocation_to_pass(self, i, &last)) claims[count++] = (ol_claim){last, OL_READ};
  const ol_status status =
      ol_work_enqueue(claims, count, (ol_job){run, destroy, self, (size_t)ol_nbytes(values)});
  free(claims);
  if (status == OL_OK)
    *batch = values;
  else
    ol_tensor_release(values);
  if (status == OL_OK && companion)
    *companion = other;
  else
    ol_tensor_release(other);
  return status;
}

// A value that is refused is an error in the arguments, so it mustn't come later.
static bool can_queue(const gathering *self) {
  const ol_rules *rules = &self->batch.rules;
  bool can = self->batch.work >= LEAST_QUEUED_WORK;
  for (ol_dtype_set rest = self->rows->contents.dtypes; rest && can; rest &= rest - 1) {
    const ol_dtype dtype = (ol_dtype)__builtin_ctzll(rest);
    can = (rules->has_fill && ol_is_inexact(dtype)) || !ol_needs_check(rules, dtype);
  }
  return can;
}

ol_status ol_batch_gather_rows(ol_rows *rows, ol_row_selection selection, const ol_batch_spec *spec,
                               ol_place place, bool queues, ol_tensor **batch,
                               ol_tensor **companion) {
  ol_rules rules;
  OL_TRY(ol_check_indices(rows->count, selection.count, selection.indices));
  OL_TRY(ol_choose_rules(&spec->target, rows->contents, &rules));
  gathering *self = create(rows, selection);
  if (!self)
    return ol_fail(OL_ERROR_MEMORY, "out of memory for %" PRId64 " indices", selection.count);
  ol_status status = OL_OK;
  if (selection.count == 0)
    find_no_rows(self);
  else if (have_one_layout(rows))
    find_like_rows(self);
  else
    status = find_varied_rows(self);
  if (status != OL_OK) return release(self), status;
  status = ol_batch_plan(&self->batch, &self->samples, selection.numbers, spec, &rules, place);
  if (status == OL_OK) status = ol_batch_allocate(&self->batch);
  if (status == OL_OK && queues && can_queue(self)) {
    status = enqueue(self, batch, companion);
    if (status == OL_OK) return OL_OK;
    if (status == OL_ERROR_RUNTIME) status = OL_OK; // the queue could get no thread
  }
  if (status == OL_OK) status = pass_rows(self);
  return finish(self, status == OL_OK ? run(self) : status, batch, companion);
}
