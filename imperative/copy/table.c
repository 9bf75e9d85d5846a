#include "imperative/copy/table.h"

#include "imperative/copy/copy.h"

#include <inttypes.h>
#include <stdlib.h>

static const char columns_reason[] = "a table's columns lie apart";

static ol_status run_out_of_memory(void) {
  return ol_fail(OL_ERROR_MEMORY, "out of memory for a table's description");
}

ol_status ol_table_init(ol_table *table, int64_t count) {
  ol_column *columns = calloc((size_t)OL_MAX(count, 1), sizeof *columns);
  table->source = (ol_columns){.count = count, .columns = columns};
  table->chunk_count = table->chunk_capacity = table->ndim = 0;
  table->failed_column = -1;
  if (!columns) return run_out_of_memory();
  for (int64_t i = 0; i < count; i++) columns[i].dtype = columns[i].code_dtype = OL_DTYPE_ANY;
  return OL_OK;
}

void ol_table_destroy(ol_table *table) {
  free(table->source.columns);
  free(table->source.chunks);
}

ol_status ol_table_add_chunk(ol_table *table, ol_column *column, const ol_chunk *chunk) {
  if (chunk->length == 0) return OL_OK;
  if (table->chunk_count == table->chunk_capacity) {
    const int64_t capacity = OL_MAX(2 * table->chunk_capacity, table->source.count);
    ol_chunk *chunks = realloc(table->source.chunks, (size_t)capacity * sizeof *chunks);
    if (!chunks) return run_out_of_memory();
    table->source.chunks = chunks;
    table->chunk_capacity = capacity;
  }
  if (column->chunk_count++ == 0) column->first_chunk = table->chunk_count;
  table->source.chunks[table->chunk_count++] = *chunk;
  return OL_OK;
}

static ol_status lay_out(ol_table *table) {
  ol_columns *source = &table->source;
  int64_t size = 0;
  OL_TRY(ol_shape_check(OL_UINT8, table->ndim, table->shape, &size));
  source->length = source->count ? size / source->count : 0;
  for (const ol_column *column = source->columns; column < source->columns + source->count;
       column++) {
    int64_t start = 0;
    for (int64_t i = 0; i < column->chunk_count && start <= source->length; i++) {
      source->chunks[column->first_chunk + i].start = start;
      start += source->chunks[column->first_chunk + i].length;
    }
    if (start == source->length) continue;
    table->failed_column = column - source->columns;
    return ol_fail(OL_ERROR_VALUE, "it has %" PRId64 " values, and the table %" PRId64 " rows",
                   start, source->length);
  }
  return OL_OK;
}

static const char *first_element(const ol_columns *source, const ol_column *column) {
  const ol_buffer *items = &source->chunks[column->first_chunk].items;
  return items->data + items->offset * items->stride;
}

// A static string, or NULL if the column can be shared.
static const char *find_copy_reason(const ol_columns *source, const ol_column *column,
                                    const ol_rules *rules) {
  if (ol_column_has_missing(source, column)) return "values are missing";
  if (column->chunk_count != 1) return "the column has several chunks";
  if (column->encoding == OL_ENCODING_BITS) return "the booleans are packed into bits";
  if (column->encoding != OL_ENCODING_PLAIN || column->code_dtype != OL_DTYPE_ANY)
    return "the values are encoded";
  // Here an error about a value can name the column.
  if (rules && rules->dtype != column->dtype && ol_needs_check(rules, column->dtype))
    return "the dtype differs";
  return ol_is_aligned(first_element(source, column), column->dtype)
             ? NULL
             : "the address lacks the dtype's alignment";
}

const char *ol_table_chunk_data(const ol_table *table, int64_t index) {
  ol_column part = *table->source.columns;
  part.first_chunk += index;
  part.chunk_count = 1;
  return find_copy_reason(&table->source, &part, NULL) ? NULL
                                                       : first_element(&table->source, &part);
}

static bool are_adjacent(const ol_columns *source, const ol_rules *rules) {
  const ol_column *first = source->columns;
  for (int64_t i = 0; i < source->count; i++) {
    const ol_column *column = &source->columns[i];
    if (column->dtype != first->dtype || find_copy_reason(source, column, rules) ||
        (uintptr_t)first_element(source, column) - (uintptr_t)first_element(source, first) !=
            (uintptr_t)(i * source->length * ol_dtypes[first->dtype].size))
      return false;
  }
  return true;
}

static ol_status choose_rules(ol_table *table, ol_table_request *request, ol_rules *rules) {
  const ol_columns *source = &table->source;
  const ol_dtype asked = request->target.dtype;
  // Searching for missing values takes a pass, and they can't change a dtype that was asked for.
  ol_contents contents = {.has_missing = asked != OL_DTYPE_ANY};
  for (int64_t i = 0; i < source->count; i++) {
    const ol_column *column = &source->columns[table->failed_column = i];
    contents.has_missing = contents.has_missing || ol_column_has_missing(source, column);
    if (column->dtype == OL_DTYPE_ANY) continue;
    if (asked != OL_DTYPE_ANY) OL_TRY(ol_conversion_check(asked, column->dtype));
    contents.dtypes |= ol_dtype_bit(column->dtype);
  }
  table->failed_column = -1;
  request->contents = contents;
  return ol_choose_rules(&request->target, contents, rules);
}

static ol_status check_decoding(const ol_column *column) {
  if (column->bad_codes)
    return ol_fail(OL_ERROR_VALUE, "%" PRId64 " of its codes lie outside its dictionary",
                   (int64_t)column->bad_codes);
  if (!column->bad_decimals) return OL_OK;
  return ol_fail(OL_ERROR_VALUE,
                 "%" PRId64 " of its decimals have a fraction or don't fit %s; pass a float dtype",
                 (int64_t)column->bad_decimals, ol_dtypes[column->dtype].name);
}

// Broken rules don't say by which column, so each is converted again by itself, into `room`.
static ol_status find_fault(ol_table *table, ol_rules *rules, char *room) {
  const bool are_broken = ol_rules_are_broken(rules);
  for (int64_t i = 0; i < table->source.count; i++) {
    ol_column *column = &table->source.columns[table->failed_column = i];
    OL_TRY(check_decoding(column));
    if (OL_LIKELY(!are_broken)) continue;
    ol_rules_forget_findings(rules);
    OL_TRY(ol_copy_columns(
        room, &(ol_columns){1, table->source.length, column, table->source.chunks}, rules));
    OL_TRY(ol_rules_verdict(rules));
  }
  table->failed_column = -1;
  return OL_OK;
}

static ol_status copy(ol_table *table, const ol_table_request *request, ol_rules *rules,
                      ol_tensor **result) {
  const ol_columns *source = &table->source;
  const char *reason = source->count == 1 && source->length
                           ? find_copy_reason(source, source->columns, rules)
                           : NULL;
  if (!reason) reason = columns_reason;
  if (request->copy == OL_COPY_NEVER && source->length)
    return ol_fail(OL_ERROR_COPY_NEEDED, "%s", reason);
  ol_tensor *tensor = NULL;
  OL_TRY(ol_tensor_create(request->place, rules->dtype, table->ndim, table->shape, &tensor));
  ol_status status = ol_copy_columns(tensor->data, source, rules);
  if (status == OL_OK) status = find_fault(table, rules, tensor->data);
  if (status != OL_OK) {
    ol_tensor_decref(tensor);
    return status;
  }
  ol_count_copy_of(*result = tensor, request->copy == OL_COPY_ALWAYS ? NULL : reason);
  return OL_OK;
}

ol_status ol_table_convert(ol_table *table, ol_table_request *request, ol_tensor **result,
                           ol_strided *view, int64_t *strides) {
  ol_rules rules;
  OL_TRY(lay_out(table));
  OL_TRY(choose_rules(table, request, &rules));
  const ol_columns *source = &table->source;
  if (!request->shares_columns || request->copy == OL_COPY_ALWAYS || source->length == 0 ||
      !are_adjacent(source, &rules))
    return copy(table, request, &rules, result);
  const ol_dtype dtype = source->columns->dtype;
  ol_c_strides(ol_dtypes[dtype].size, table->ndim, table->shape, strides);
  if (source->count > 1) {
    strides[0] = ol_dtypes[dtype].size;
    strides[1] = strides[0] * source->length;
  }
  *view = (ol_strided){(char *)first_element(source, source->columns),
                       dtype,
                       false,
                       table->ndim,
                       table->shape,
                       strides};
  return OL_OK;
}

ol_status ol_name_column(ol_status status, const char *name) {
  if (status == OL_OK || !name || !*name) return status;
  return ol_fail(status, "column '%.100s': %s", name, ol_last_error());
}
