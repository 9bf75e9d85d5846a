#include "imperative/arrow/data.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { ARRAYS_BETWEEN_SIGNAL_CHECKS = 64 };

static bool drop_last_reference(ol_arrow_data *data) {
  return atomic_fetch_sub_explicit(&data->references, 1, memory_order_acq_rel) == 1;
}

// From within another release, which has the GIL if that is needed.
static void release_now(ol_arrow_data *data) {
  if (data && drop_last_reference(data)) ol_borrow_destroy(&data->borrow);
}

static void release_structs(ol_borrow *borrow) {
  ol_arrow_data *data = (ol_arrow_data *)borrow;
  for (int64_t i = 0; i < data->count; i++)
    if (data->arrays[i].release) data->arrays[i].release(&data->arrays[i]);
  if (data->schema.release) data->schema.release(&data->schema);
  if (data->arrays != &data->first) free(data->arrays);
  release_now(data->outer);
}

// One for each tensor that shares memory, since several columns may share the data.
typedef struct shared_block {
  ol_borrow borrow;
  ol_arrow_data *data;
} shared_block;

static void release_block(ol_borrow *borrow) { release_now(((shared_block *)borrow)->data); }

static const ol_allocator_ops ops = {
    .name = "arrow", .allocate = ol_refuse_to_allocate, .free = ol_borrow_free};
static const ol_borrower struct_borrower = {{&ops}, sizeof(ol_arrow_data), release_structs};
static const ol_borrower block_borrower = {{&ops}, sizeof(shared_block), release_block};

// As a borrow of no bytes, so that it is deferred like any other.
void ol_arrow_data_release(ol_arrow_data *data) {
  if (!data || !drop_last_reference(data)) return;
  ol_borrow_begin(&data->borrow, ol_cpu_place(), 0, ol_hooks.defer_release != NULL);
  ol_borrow_free(NULL, &(ol_block){.token = data});
}

ol_status ol_arrow_share(ol_arrow_data *data, const ol_strided *elements, ol_tensor **tensor) {
  int64_t size = 0;
  OL_TRY(ol_shape_check(elements->dtype, elements->ndim, elements->shape, &size));
  shared_block *state = ol_borrow_create(&block_borrower);
  if (!state) return OL_ERROR_MEMORY;
  state->data = ol_arrow_data_retain(data);
  const ol_block block = {elements->data, (size_t)size * ol_dtypes[elements->dtype].size};
  ol_allocation *allocation = ol_borrow_block(&state->borrow, ol_cpu_place(), block, 0, true);
  ol_tensor *shared = allocation ? ol_tensor_describe(allocation, elements, true) : NULL;
  if (!shared) return OL_ERROR_MEMORY;
  *tensor = shared;
  return OL_OK;
}

ol_status ol_arrow_data_create(const struct ArrowSchema *schema, const struct ArrowArray *array,
                               ol_arrow_data **result) {
  ol_arrow_data *data = ol_borrow_create(&struct_borrower);
  if (!data) return OL_ERROR_MEMORY;
  atomic_init(&data->references, 1);
  data->schema = *schema;
  data->count = array != NULL;
  data->capacity = 1;
  data->arrays = &data->first;
  data->outer = NULL;
  if (array) data->first = *array;
  *result = data;
  return OL_OK;
}

static ol_status report_failure(struct ArrowArrayStream *stream, int code) {
  const char *message = stream->get_last_error ? stream->get_last_error(stream) : NULL;
  return ol_fail(code == ENOMEM ? OL_ERROR_MEMORY : OL_ERROR_RUNTIME,
                 "the Arrow stream failed with error %d: %s", code,
                 message ? message : "it gives no reason");
}

ol_status ol_arrow_data_open(struct ArrowArrayStream *stream, ol_arrow_data **result) {
  if (!stream || !stream->release || !stream->get_schema || !stream->get_next)
    return ol_fail(OL_ERROR_VALUE, "the Arrow stream is NULL, or has been released");
  ol_arrow_data *data = NULL;
  struct ArrowSchema schema = {0};
  OL_TRY(ol_arrow_data_create(&schema, NULL, &data));
  const int code = stream->get_schema(stream, &schema);
  if (code) {
    ol_arrow_data_release(data);
    return report_failure(stream, code);
  }
  data->schema = schema;
  *result = data;
  return OL_OK;
}

static ol_status grow(ol_arrow_data *data) {
  struct ArrowArray *arrays = malloc(2 * (size_t)data->capacity * sizeof *arrays);
  if (!arrays) return ol_fail(OL_ERROR_MEMORY, "out of memory for a list of Arrow arrays");
  memcpy(arrays, data->arrays, (size_t)data->count * sizeof *arrays);
  if (data->arrays != &data->first) free(data->arrays);
  data->arrays = arrays;
  data->capacity *= 2;
  return OL_OK;
}

ol_status ol_arrow_data_create_inside(ol_arrow_data *outer, const struct ArrowSchema *schema,
                                      ol_arrow_data **result) {
  ol_arrow_data *data = NULL;
  OL_TRY(ol_arrow_data_create(schema, NULL, &data));
  data->schema.release = NULL;
  data->outer = ol_arrow_data_retain(outer);
  ol_status status = OL_OK;
  while (status == OL_OK && data->capacity < outer->count) status = grow(data);
  if (status == OL_OK)
    *result = data;
  else
    ol_arrow_data_release(data);
  return status;
}

static ol_status read_some(ol_arrow_data *data, struct ArrowArrayStream *stream, bool *ended) {
  for (int i = 0; i < ARRAYS_BETWEEN_SIGNAL_CHECKS && !*ended; i++) {
    if (data->count == data->capacity) OL_TRY(grow(data));
    struct ArrowArray *next = &data->arrays[data->count];
    next->release = NULL;
    const int code = stream->get_next(stream, next);
    if (code) return report_failure(stream, code);
    *ended = !next->release;
    data->count += !*ended;
  }
  return OL_OK;
}

ol_status ol_arrow_data_read(ol_arrow_data *data, struct ArrowArrayStream *stream) {
  for (bool ended = false; !ended;) {
    void *token = ol_hooks.enter_wait();
    const ol_status status = read_some(data, stream, &ended);
    if (token) ol_hooks.leave_wait(token);
    OL_TRY(status);
    if (token && !ended && ol_hooks.is_interrupted())
      return ol_fail(OL_ERROR_HOST, "reading the Arrow stream was interrupted");
  }
  return OL_OK;
}
