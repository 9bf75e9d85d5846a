#include "imperative/arrow/children.h"

#include "imperative/arrow/arrays.h"
#include "imperative/arrow/types.h"
#include "memory/util/arithmetic.h"

ol_status ol_arrow_find_null(const ol_arrow_data *data, int64_t *row) {
  *row = 0;
  for (const struct ArrowArray *array = data->arrays; array < data->arrays + data->count; array++) {
    OL_TRY(ol_arrow_check_array(array, 0, 0, 0));
    if (array->length && (array->n_buffers < 1 || !array->buffers))
      return ol_arrow_malformed("its buffers aren't those of its type");
    const uint8_t *validity = array->length ? ol_arrow_validity_of(array) : NULL;
    for (int64_t i = 0; validity && i < array->length; i++)
      if (!ol_arrow_is_valid(validity, array->offset + i)) return *row += i, OL_OK;
    *row += array->length;
  }
  *row = -1;
  return OL_OK;
}

// Gives `inner` a slice of a child of `array`.
static ol_status add_slice(ol_arrow_data *inner, const struct ArrowArray *array, int64_t child,
                           int64_t first, int64_t count) {
  if (array->n_children <= child || !array->children)
    return ol_arrow_malformed("a child is missing");
  OL_TRY(ol_arrow_check_array(array->children[child], 0, first, first + count));
  struct ArrowArray *slice = &inner->arrays[inner->count++];
  *slice = *array->children[child];
  if (slice->null_count && count != slice->length) slice->null_count = -1;
  slice->offset += first;
  slice->length = count;
  slice->release = NULL;
  return OL_OK;
}

static ol_status deliver(ol_status status, ol_arrow_data *inner, ol_arrow_data **result) {
  if (status == OL_OK)
    *result = inner;
  else
    ol_arrow_data_release(inner);
  return status;
}

ol_status ol_arrow_open_field(ol_arrow_data *data, int64_t field, ol_arrow_data **column) {
  ol_arrow_data *inner = NULL;
  OL_TRY(ol_arrow_check_schema(data->schema.children[field]));
  OL_TRY(ol_arrow_data_create_inside(data, data->schema.children[field], &inner));
  ol_status status = OL_OK;
  for (int64_t i = 0; i < data->count && status == OL_OK; i++)
    status =
        add_slice(inner, &data->arrays[i], field, data->arrays[i].offset, data->arrays[i].length);
  return deliver(status, inner, column);
}

bool ol_arrow_has_bounds(const struct ArrowSchema *schema) {
  const char *format = schema->format + (strncmp(schema->format, "+v", 2) == 0);
  return *schema->format == '+' && (format[1] == 'l' || format[1] == 'L') &&
         schema->n_children == 1;
}

// A view has sizes where a list has ends, and its rows may lie anywhere.
static ol_status measure_views(const struct ArrowArray *array, int size, ol_arrow_bounds *bounds) {
  OL_TRY(ol_tensor_create(ol_cpu_place(), OL_INT64, 1, &array->length, &bounds->ends));
  int64_t *ends = (int64_t *)bounds->ends->data, low = INT64_MAX, high = 0;
  for (int64_t i = 0; i < array->length; i++) {
    const int64_t start = ol_arrow_integer_at(array, 1, size, i),
                  length = ol_arrow_integer_at(array, 2, size, i);
    if ((uint64_t)start > OL_ARROW_MAX_LENGTH || (uint64_t)length > OL_ARROW_MAX_LENGTH)
      return ol_arrow_malformed("a list's offsets are out of range");
    ends[i] = start + length;
    if (length) low = OL_MIN(low, start), high = OL_MAX(high, ends[i]);
  }
  bounds->first = OL_MIN(low, high);
  bounds->count = high - bounds->first;
  return OL_OK;
}

static ol_status read_bounds(ol_arrow_data *data, const struct ArrowArray *array,
                             ol_arrow_bounds *bounds) {
  const bool is_view = data->schema.format[1] == 'v';
  const int64_t size = data->schema.format[1 + is_view] == 'l' ? 4 : 8;
  OL_TRY(ol_arrow_check_array(array, 2 + is_view, 0, array->length));
  if (array->length == 0) return OL_OK;
  ol_strided offsets = {(char *)array->buffers[1] + array->offset * size,
                        size == 4 ? OL_INT32 : OL_INT64,
                        false,
                        1,
                        &array->length,
                        &size};
  OL_TRY(ol_arrow_share(data, &offsets, &bounds->starts));
  if (is_view) return measure_views(array, (int)size, bounds);
  offsets.data += size;
  OL_TRY(ol_arrow_share(data, &offsets, &bounds->ends));
  const int64_t end = ol_arrow_integer_at(array, 1, (int)size, array->length);
  bounds->first = ol_arrow_integer_at(array, 1, (int)size, 0);
  if (bounds->first < 0 || end < bounds->first)
    return ol_arrow_malformed("a list's offsets descend, or are out of range");
  bounds->count = end - bounds->first;
  return OL_OK;
}

ol_status ol_arrow_open_lists(ol_arrow_data *data, ol_arrow_bounds *bounds, ol_arrow_data **items) {
  ol_arrow_data *inner = NULL;
  OL_TRY(ol_arrow_check_schema(data->schema.children[0]));
  OL_TRY(ol_arrow_data_create_inside(data, data->schema.children[0], &inner));
  ol_status status = OL_OK;
  for (int64_t i = 0; i < data->count && status == OL_OK; i++) {
    status = read_bounds(data, &data->arrays[i], &bounds[i]);
    if (status == OL_OK && bounds[i].count)
      status = add_slice(inner, &data->arrays[i], 0, bounds[i].first, bounds[i].count);
  }
  return deliver(status, inner, items);
}

static void release_schema(struct ArrowSchema *schema) {
  ol_arrow_data_release(schema->private_data);
  schema->release = NULL;
}

static void release_array(struct ArrowArray *array) {
  ol_arrow_data_release(array->private_data);
  array->release = NULL;
}

void ol_arrow_lend(ol_arrow_data *data, int64_t index, struct ArrowSchema *schema,
                   struct ArrowArray *array) {
  *schema = data->schema;
  schema->private_data = ol_arrow_data_retain(data);
  schema->release = release_schema;
  *array = data->arrays[index];
  array->private_data = ol_arrow_data_retain(data);
  array->release = release_array;
}
