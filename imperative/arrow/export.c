// A consumer may move a child out of its parent, so each level of a list owns its own state.
#include "imperative/arrow/types.h"
#include "imperative/engine/loops/marks.h"
#include "imperative/tensor/tensor.h"
#include "memory/core/statistics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct list_schema {
  struct ArrowSchema child, *children[1];
  char format[16];
} list_schema;

typedef struct array_state {
  const void *buffers[2];
  ol_access access; // for the values
  struct ArrowArray child, *children[1];
} array_state;

static void release_schema(struct ArrowSchema *schema) {
  list_schema *state = schema->private_data;
  if (state && state->child.release) state->child.release(&state->child);
  free(state);
  schema->release = NULL;
}

static void release_array(struct ArrowArray *array) {
  array_state *state = array->private_data;
  if (state->child.release) state->child.release(&state->child);
  if (state->access.allocation) ol_access_release(&state->access);
  free(state);
  array->release = NULL;
}

static ol_status run_out_of_memory(void) {
  return ol_fail(OL_ERROR_MEMORY, "out of memory for an Arrow export");
}

// Even after a failure, both structs are sound, and to be released if their `release` is set.
static ol_status describe(const ol_tensor *tensor, const ol_tensor *values,
                          struct ArrowSchema *schema, struct ArrowArray *array) {
  int64_t length = 1;
  for (int axis = 0;; axis++) {
    length *= tensor->shape[axis];
    array_state *state = calloc(1, sizeof *state);
    if (!state) return run_out_of_memory();
    *array = (struct ArrowArray){.length = length,
                                 .n_buffers = 2,
                                 .buffers = state->buffers,
                                 .release = release_array,
                                 .private_data = state};
    *schema = (struct ArrowSchema){.format = ol_arrow_format(tensor->dtype),
                                   .name = axis ? "item" : "",
                                   .flags = ARROW_FLAG_NULLABLE,
                                   .release = release_schema};
    if (axis + 1 == tensor->ndim) {
      state->buffers[1] = values->data;
      return ol_allocation_acquire(values->allocation, OL_READ_UNTRUSTED, &state->access);
    }
    list_schema *list = schema->private_data = calloc(1, sizeof *list);
    if (!list) return run_out_of_memory();
    (void)snprintf(list->format, sizeof list->format, "+w:%d", (int)tensor->shape[axis + 1]);
    schema->format = list->format;
    schema->n_children = array->n_children = array->n_buffers = 1;
    schema->children = list->children;
    array->children = state->children;
    schema = list->children[0] = &list->child;
    array = state->children[0] = &state->child;
  }
}

static ol_status pack_bits(const ol_tensor *bools, ol_tensor **result) {
  ol_tensor *bits = NULL;
  OL_TRY(ol_tensor_create_zeros(ol_cpu_place(), OL_UINT64, 1, &(int64_t){(bools->size + 63) / 64},
                                &bits));
  *result = bits;
  OL_TRY(ol_tensor_pass(bools, OL_READ));
  OL_PICK_LEVEL(ol_mark_loops)->nonzero_bytes((uint64_t *)bits->data, bools->data, bools->size);
  ol_count_copy(ol_cpu_place(), (size_t)ol_nbytes(bits), "Arrow packs booleans into bits");
  return OL_OK;
}

static ol_status check(const ol_tensor *tensor) {
  OL_TRY(ol_tensor_check("an Arrow export", tensor));
  if (!ol_arrow_format(tensor->dtype))
    return ol_fail(OL_ERROR_TYPE, "Arrow has no type for %s; convert it with astype",
                   ol_dtypes[tensor->dtype].name);
  if (tensor->ndim == 0)
    return ol_fail(OL_ERROR_VALUE, "an Arrow array needs an axis; reshape it to (1,)");
  for (int axis = 1; axis < tensor->ndim; axis++)
    if (tensor->shape[axis] > INT32_MAX)
      return ol_fail(OL_ERROR_VALUE, "an Arrow list can't have %" PRId64 " items",
                     tensor->shape[axis]);
  return OL_OK;
}

ol_status ol_tensor_to_arrow(const ol_tensor *tensor, struct ArrowSchema *schema,
                             struct ArrowArray *array) {
  OL_TRY(check(tensor));
  if (!schema || !array)
    return ol_fail(OL_ERROR_VALUE, "an Arrow export needs two structs to fill");
  ol_requirements dense = ol_any_tensor();
  dense.c_order = true;
  ol_tensor *values = NULL, *bits = NULL;
  OL_TRY(ol_tensor_require((ol_tensor *)tensor, &dense, &values));
  schema->release = NULL;
  array->release = NULL;
  ol_status status = tensor->dtype == OL_BOOL ? pack_bits(values, &bits) : OL_OK;
  if (status == OL_OK) status = describe(tensor, bits ? bits : values, schema, array);
  if (status != OL_OK && schema->release) schema->release(schema);
  if (status != OL_OK && array->release) array->release(array);
  ol_tensor_release(bits);
  ol_tensor_release(values);
  return status;
}
