#include "imperative/copy/table.h"

#include "imperative/tensor/promotion.h"
#include "memory/core/statistics.h"

#include <inttypes.h>
#include <math.h>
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
  const ol_items *items = &source->chunks[column->first_chunk].items;
  return items->data + items->offset * items->stride;
}

// A static string, or NULL if the column can be shared.
static const char *find_copy_reason(const ol_columns *source, const ol_column *column,
                                    ol_dtype wanted) {
  if (ol_column_has_missing(source, column)) return "values are missing";
  if (column->chunk_count != 1) return "the column has several chunks";
  if (column->encoding == OL_ENCODING_BITS) return "the booleans are packed into bits";
  if (column->encoding != OL_ENCODING_PLAIN || column->code_dtype != OL_DTYPE_ANY)
    return "the values are encoded";
  // Here an error about NaN can name the column.
  if (ol_nan_is_missing(wanted, column->dtype)) return "the dtype differs";
  return ol_is_aligned(first_element(source, column), column->dtype)
             ? NULL
             : "the address lacks the dtype's alignment";
}

const char *ol_table_chunk_data(const ol_table *table, int64_t index) {
  ol_column part = *table->source.columns;
  part.first_chunk += index;
  part.chunk_count = 1;
  return find_copy_reason(&table->source, &part, OL_DTYPE_ANY)
             ? NULL
             : first_element(&table->source, &part);
}

static bool are_adjacent(const ol_columns *source, ol_dtype wanted) {
  const ol_column *first = source->columns;
  for (int64_t i = 0; i < source->count; i++) {
    const ol_column *column = &source->columns[i];
    if (column->dtype != first->dtype || find_copy_reason(source, column, wanted) ||
        (uintptr_t)first_element(source, column) - (uintptr_t)first_element(source, first) !=
            (uintptr_t)(i * source->length * ol_dtypes[first->dtype].size))
      return false;
  }
  return true;
}

// Marks the integer columns that a float64 result mustn't round.
static ol_dtype choose_dtype(const ol_columns *source, ol_table_request *request) {
  ol_dtype_set present = 0;
  for (int64_t i = 0; i < source->count; i++)
    if (source->columns[i].dtype != OL_DTYPE_ANY) present |= ol_dtype_bit(source->columns[i].dtype);
  if (!present) {
    const ol_dtype dtype = request->fill.value ? request->fill.dtype : OL_FLOAT64;
    request->widened |= dtype == OL_FLOAT64;
    return dtype;
  }
  const ol_dtype common = ol_promote_all(present);
  const ol_dtype wider = ol_dtype_with_missing(common, request->fill);
  bool widens = false;
  for (int64_t i = 0; wider == OL_FLOAT64 && !widens && i < source->count; i++) {
    ol_column *column = &source->columns[i];
    const bool may_round = column->dtype == OL_INT64 || column->dtype == OL_UINT64;
    column->must_be_exact = (may_round || wider != common) && ol_column_has_missing(source, column);
    widens = column->must_be_exact && wider != common;
  }
  for (int64_t i = 0; widens && i < source->count; i++)
    source->columns[i].must_be_exact = source->columns[i].dtype != OL_DTYPE_ANY;
  request->widened |= widens;
  return widens ? wider : common;
}

static ol_status check_type(const ol_column *column, ol_dtype dtype) {
  return column->dtype == OL_DTYPE_ANY ? OL_OK : ol_conversion_check(dtype, column->dtype);
}

static ol_status check_findings(const ol_column *column, ol_dtype dtype) {
  if (column->bad_codes)
    return ol_fail(OL_ERROR_VALUE, "%" PRId64 " of its codes lie outside its dictionary",
                   (int64_t)column->bad_codes);
  if (column->missing) return ol_refuse_missing(column->missing, dtype);
  return column->inexact ? ol_refuse_inexact(column->inexact) : OL_OK;
}

static ol_status check_columns(ol_table *table, ol_dtype dtype,
                               ol_status (*check)(const ol_column *column, ol_dtype dtype)) {
  for (int64_t i = 0; i < table->source.count; i++) {
    const ol_status status = check(&table->source.columns[i], dtype);
    if (status == OL_OK) continue;
    table->failed_column = i;
    return status;
  }
  return OL_OK;
}

static ol_status copy(ol_table *table, ol_table_request *request, const char *reason,
                      ol_tensor **result) {
  if (request->copy == OL_COPY_NEVER && table->source.length)
    return ol_fail(OL_ERROR_COPY_NEEDED, "%s", reason);
  const ol_dtype dtype =
      request->dtype == OL_DTYPE_ANY ? choose_dtype(&table->source, request) : request->dtype;
  OL_TRY(check_columns(table, dtype, check_type));
  const ol_fill nan = {OL_FLOAT64, ol_is_inexact(dtype) ? &(double){NAN} : NULL};
  ol_fill fill = request->fill.value ? request->fill : nan;
  _Alignas(OL_MAX_ITEM_SIZE) char item[OL_MAX_ITEM_SIZE];
  if (fill.value && ol_convert_fill(fill, dtype, item) != OL_OK) {
    // A fill that doesn't fit matters only where it is used.
    for (int64_t i = 0; i < table->source.count; i++)
      if (ol_column_has_missing(&table->source, &table->source.columns[i])) {
        table->failed_column = i;
        return ol_convert_fill(fill, dtype, item);
      }
    fill.value = NULL;
  }
  ol_tensor *tensor = NULL;
  OL_TRY(ol_tensor_create(request->place, dtype, table->ndim, table->shape, &tensor));
  ol_status status = ol_copy_columns(tensor->data, dtype, &table->source, fill.value ? item : NULL);
  if (status == OL_OK) status = check_columns(table, dtype, check_findings);
  if (status != OL_OK) {
    ol_tensor_decref(tensor);
    return status;
  }
  if (tensor->size)
    ol_count_copy(request->place, (size_t)ol_nbytes(tensor),
                  request->copy == OL_COPY_ALWAYS ? NULL : reason);
  *result = tensor;
  return OL_OK;
}

ol_status ol_table_copy(ol_table *table, ol_table_request *request, ol_tensor **result) {
  OL_TRY(lay_out(table));
  const ol_columns *source = &table->source;
  const char *reason = source->count == 1 && source->length
                           ? find_copy_reason(source, source->columns, request->dtype)
                           : NULL;
  return copy(table, request, reason ? reason : columns_reason, result);
}

ol_status ol_table_convert(ol_table *table, ol_table_request *request, ol_tensor **result,
                           ol_strided *view, int64_t *strides) {
  OL_TRY(lay_out(table));
  const ol_columns *source = &table->source;
  if (!request->shares_columns || request->copy == OL_COPY_ALWAYS || source->length == 0 ||
      !are_adjacent(source, request->dtype))
    return ol_table_copy(table, request, result);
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
