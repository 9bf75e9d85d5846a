#include "imperative/arrow/chunks.h"

#include "imperative/arrow/arrays.h"

#include <inttypes.h>

typedef struct reader {
  ol_arrow_type *type;
  ol_table *table;
  ol_column *column;
} reader;

static ol_buffer items_of(const struct ArrowArray *array, int64_t first, int64_t size) {
  return (ol_buffer){array->buffers[1], array->offset + first, size, ol_arrow_validity_of(array)};
}

// Until the widths of all lists are known, a null chunk's length counts items of the level that
// its `start` names.
static ol_status add_nulls(const reader *self, int level, int64_t count) {
  return ol_table_add_chunk(self->table, self->column,
                            &(ol_chunk){.start = level, .length = count, .is_null = true});
}

static ol_status add_values(const reader *self, const struct ArrowArray *array, int64_t first,
                            int64_t end) {
  const ol_column *column = self->column;
  const bool is_null = column->dtype == OL_DTYPE_ANY, has_runs = column->has_run_ends;
  OL_TRY(ol_arrow_check_array(array, is_null || has_runs ? 0 : 2, first, end));
  if (is_null) return add_nulls(self, self->type->level_count, end - first);
  if (has_runs && (array->n_children != 2 || !array->children))
    return ol_arrow_malformed("a child is missing");
  ol_chunk chunk = {.length = end - first, .first_position = array->offset + first};
  if (!has_runs) chunk.items = items_of(array, first, self->type->value_size);
  if (column->code_dtype != OL_DTYPE_ANY) {
    // A run's value is as an entry of a dictionary.
    const struct ArrowArray *values = has_runs ? array->children[1] : array->dictionary;
    chunk.dictionary_length = values ? values->length : 0;
    OL_TRY(ol_arrow_check_array(values, 2, 0, chunk.dictionary_length));
    if (has_runs) OL_TRY(ol_arrow_check_array(array->children[0], 2, 0, chunk.dictionary_length));
    if (chunk.dictionary_length) chunk.dictionary = items_of(values, 0, self->type->value_size);
    if (has_runs && chunk.dictionary_length)
      chunk.items = (ol_buffer){array->children[0]->buffers[1], array->children[0]->offset};
    chunk.items.stride = ol_dtypes[column->code_dtype].size;
  }
  return ol_table_add_chunk(self->table, self->column, &chunk);
}

static ol_status add_items(const reader *self, int depth, const struct ArrowArray *array,
                           int64_t first, int64_t end);

// Valid rows of a list, which must all have one length. Those that follow each other in the child,
// as all do but those of a view, are added together.
static ol_status add_rows(const reader *self, int depth, const struct ArrowArray *array,
                          int64_t first, int64_t end) {
  ol_arrow_level *level = &self->type->levels[depth];
  const int size = level->offset_size;
  int64_t begin = 0, reached = 0;
  for (int64_t row = first; row < end; row++) {
    const int64_t start = ol_arrow_integer_at(array, 1, size, row);
    const int64_t next =
        ol_arrow_integer_at(array, 1 + level->is_view, size, row + !level->is_view);
    if ((uint64_t)start > OL_ARROW_MAX_LENGTH || (uint64_t)next > OL_ARROW_MAX_LENGTH ||
        (!level->is_view && next < start))
      return ol_arrow_malformed("a list's offsets descend, or are out of range");
    const int64_t length = level->is_view ? next : next - start;
    if (level->width < 0) level->width = length;
    if (length != level->width)
      return ol_fail(
          OL_ERROR_TYPE,
          "type list is ragged, with lengths %" PRId64 " and %" PRId64
          "; onloan.data.gather pads or packs the outermost lists, and pad_axes names those inside",
          level->width, length);
    if (start != reached) {
      OL_TRY(add_items(self, depth + 1, array->children[0], begin, reached));
      begin = start;
    }
    reached = start + length;
  }
  return add_items(self, depth + 1, array->children[0], begin, reached);
}

static ol_status add_valid_items(const reader *self, int depth, const struct ArrowArray *array,
                                 int64_t first, int64_t end) {
  const ol_arrow_level *level = &self->type->levels[depth];
  if (array->n_children <= level->child || !array->children)
    return ol_arrow_malformed("a child is missing");
  if (level->offset_size) return add_rows(self, depth, array, first, end);
  if (__builtin_mul_overflow(array->offset + first, level->width, &first) ||
      __builtin_mul_overflow(array->offset + end, level->width, &end))
    return ol_arrow_malformed("its length or offset is out of range");
  return add_items(self, depth + 1, array->children[level->child], first, end);
}

// A list or a struct goes in runs of valid and of null items.
static ol_status add_items(const reader *self, int depth, const struct ArrowArray *array,
                           int64_t first, int64_t end) {
  if (first == end) return OL_OK;
  if (depth == self->type->level_count) return add_values(self, array, first, end);
  const ol_arrow_level *level = &self->type->levels[depth];
  OL_TRY(ol_arrow_check_array(array, level->offset_size ? 2 + level->is_view : 1, first, end));
  const uint8_t *validity = ol_arrow_validity_of(array);
  if (!validity) return add_valid_items(self, depth, array, first, end);
  for (int64_t next = first; first < end; first = next) {
    const bool valid = ol_arrow_is_valid(validity, array->offset + first);
    while (next < end && ol_arrow_is_valid(validity, array->offset + next) == valid) next++;
    OL_TRY(valid ? add_valid_items(self, depth, array, first, next)
                 : add_nulls(self, depth, next - first));
  }
  return OL_OK;
}

ol_status ol_arrow_count_rows(const ol_arrow_data *data, int64_t *rows) {
  *rows = 0;
  for (int64_t i = 0; i < data->count; i++) {
    OL_TRY(ol_arrow_check_array(&data->arrays[i], 0, 0, 0));
    *rows += data->arrays[i].length;
    if (*rows > OL_ARROW_MAX_LENGTH) return ol_arrow_malformed("it has too many rows");
  }
  return OL_OK;
}

ol_status ol_arrow_add_chunks(const ol_arrow_data *data, ol_arrow_type *type, ol_table *table,
                              ol_column *column) {
  const reader self = {type, table, column};
  OL_TRY(ol_arrow_count_rows(data, &type->shape[0]));
  for (int64_t i = 0; i < data->count; i++)
    OL_TRY(add_items(&self, 0, &data->arrays[i], 0, data->arrays[i].length));
  for (ol_arrow_level *level = type->levels; level < type->levels + type->level_count; level++)
    if (level->offset_size) type->shape[level->axis] = level->width = OL_MAX(level->width, 0);
  int64_t size = 0;
  OL_TRY(ol_shape_check(OL_UINT8, type->ndim, type->shape, &size));
  if (size == 0) column->chunk_count = 0;
  for (int64_t i = 0; i < column->chunk_count; i++) {
    ol_chunk *chunk = &table->source.chunks[column->first_chunk + i];
    for (int64_t depth = chunk->start; chunk->is_null && depth < type->level_count; depth++)
      chunk->length *= type->levels[depth].width;
  }
  return OL_OK;
}
