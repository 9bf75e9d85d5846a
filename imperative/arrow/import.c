#include "imperative/arrow/import.h"

#include "imperative/arrow/chunks.h"
#include "imperative/copy/copy.h"

#include <onloan/view.h>
#include <string.h>

static ol_status name_field(ol_status status, const struct ArrowSchema *schema, int64_t field) {
  const struct ArrowSchema *named = field == OL_ARROW_WHOLE ? schema : schema->children[field];
  return ol_name_column(status, named ? named->name : NULL);
}

// So that column i of the result is always column i of the table.
static ol_status read_flat_type(const struct ArrowSchema *schema, int64_t field, ol_dtype wanted,
                                ol_arrow_type *type, ol_column *column) {
  OL_TRY(ol_arrow_read_type(schema, field, wanted, type, column));
  if (type->level_count == (field != OL_ARROW_WHOLE)) return OL_OK;
  return ol_refuse_column_of_lists();
}

ol_status ol_arrow_check_types(const struct ArrowSchema *schema, ol_dtype wanted) {
  OL_TRY(ol_arrow_check_schema(schema));
  const bool is_table = ol_arrow_is_table(schema);
  for (int64_t i = 0; i < (is_table ? schema->n_children : 1); i++) {
    const int64_t field = is_table ? i : OL_ARROW_WHOLE;
    ol_arrow_type type;
    ol_column column = {.code_dtype = OL_DTYPE_ANY};
    OL_TRY(name_field(
        (is_table ? read_flat_type : ol_arrow_read_type)(schema, field, wanted, &type, &column),
        schema, field));
  }
  return OL_OK;
}

ol_status ol_arrow_add_column(const ol_arrow_data *data, int64_t field, ol_dtype wanted,
                              ol_table *table, ol_column *column) {
  ol_arrow_type type;
  OL_TRY(ol_arrow_check_schema(&data->schema));
  OL_TRY(read_flat_type(&data->schema, field, wanted, &type, column));
  return ol_arrow_add_chunks(data, &type, table, column);
}

ol_status ol_arrow_convert_table(ol_arrow_data *data, ol_table *table, ol_table_request *request,
                                 ol_tensor **tensor) {
  int64_t strides[OL_MAX_RANK];
  ol_strided view;
  *tensor = NULL;
  OL_TRY(ol_table_convert(table, request, tensor, &view, strides));
  return *tensor ? OL_OK : ol_arrow_share(data, &view, tensor);
}

static ol_status convert_column(ol_arrow_data *data, int64_t field, ol_table *table,
                                ol_table_request *request, ol_tensor **tensor) {
  ol_arrow_type type;
  OL_TRY(ol_arrow_read_type(&data->schema, field, ol_arrow_wanted(&request->target), &type,
                            table->source.columns));
  OL_TRY(ol_arrow_add_chunks(data, &type, table, table->source.columns));
  table->ndim = type.ndim;
  memcpy(table->shape, type.shape, (size_t)type.ndim * sizeof *type.shape);
  request->shares_columns = true;
  if (!type.is_permuted) return ol_arrow_convert_table(data, table, request, tensor);
  ol_tensor *stored = NULL;
  OL_TRY(ol_arrow_convert_table(data, table, request, &stored));
  const ol_status status = ol_tensor_transpose(stored, type.ndim, type.axes, tensor);
  ol_tensor_release(stored);
  return status;
}

static ol_status convert_fields(ol_arrow_data *data, ol_table *table, ol_table_request *request,
                                ol_tensor **tensor) {
  table->ndim = 2;
  table->shape[1] = table->source.count;
  OL_TRY(ol_arrow_count_rows(data, &table->shape[0]));
  for (int64_t i = 0; i < table->source.count; i++) {
    table->failed_column = i;
    OL_TRY(ol_arrow_add_column(data, i, ol_arrow_wanted(&request->target), table,
                               &table->source.columns[i]));
  }
  table->failed_column = -1;
  request->shares_columns |= request->copy == OL_COPY_NEVER;
  return ol_arrow_convert_table(data, table, request, tensor);
}

ol_status ol_arrow_convert(ol_arrow_data *data, int64_t field, ol_table_request *request,
                           ol_tensor **tensor) {
  const struct ArrowSchema *schema = &data->schema;
  OL_TRY(ol_arrow_check_schema(schema));
  const bool is_table = field == OL_ARROW_WHOLE && ol_arrow_is_table(schema);
  ol_table table;
  ol_status status = ol_table_init(&table, is_table ? schema->n_children : 1);
  if (status == OL_OK)
    status = is_table ? convert_fields(data, &table, request, tensor)
                      : convert_column(data, field, &table, request, tensor);
  ol_table_destroy(&table);
  if (is_table && table.failed_column < 0) return status;
  return name_field(status, schema, is_table ? table.failed_column : field);
}

static ol_status share_chunks(ol_arrow_data *data, int64_t field, ol_table *table,
                              ol_tensor **tensors, int64_t *count) {
  ol_arrow_type type;
  ol_column *column = table->source.columns;
  OL_TRY(ol_arrow_read_type(&data->schema, field, OL_DTYPE_ANY, &type, column));
  OL_TRY(ol_arrow_add_chunks(data, &type, table, column));
  bool can_share = !type.is_permuted && column->chunk_count;
  for (int64_t i = 0; can_share && i < column->chunk_count; i++)
    can_share = ol_table_chunk_data(table, i);
  if (!can_share) return ol_fail(OL_ERROR_COPY_NEEDED, "not every chunk can be shared");
  int64_t strides[OL_MAX_RANK];
  const int64_t size = ol_dtypes[column->dtype].size;
  ol_c_strides(size, type.ndim, type.shape, strides);
  for (; *count < column->chunk_count; ++*count) {
    type.shape[0] = table->source.chunks[*count].length * size / strides[0];
    const ol_strided elements = {(char *)ol_table_chunk_data(table, *count),
                                 column->dtype,
                                 false,
                                 type.ndim,
                                 type.shape,
                                 strides};
    OL_TRY(ol_arrow_share(data, &elements, &tensors[*count]));
  }
  return OL_OK;
}

ol_status ol_arrow_share_chunks(ol_arrow_data *data, int64_t field, ol_tensor **tensors,
                                int64_t *count) {
  ol_table table;
  *count = 0;
  ol_status status = ol_table_init(&table, 1);
  if (status == OL_OK) status = share_chunks(data, field, &table, tensors, count);
  ol_table_destroy(&table);
  return status;
}

static ol_status make_request(ol_dtype dtype, const void *fill, ol_copy_rule copy,
                              ol_table_request *request) {
  if (dtype != OL_DTYPE_ANY) OL_TRY(ol_dtype_check(dtype));
  if (dtype == OL_DTYPE_ANY && fill) return ol_fail(OL_ERROR_VALUE, "a fill needs a dtype");
  if ((unsigned)copy > OL_COPY_ALWAYS)
    return ol_fail(OL_ERROR_VALUE, "%d is not a copy rule", (int)copy);
  *request = (ol_table_request){ol_target_of(dtype), ol_cpu_place(), copy};
  if (fill) request->target.fill.dtype = dtype;
  if (fill) memcpy(request->target.fill.item.bytes, fill, ol_dtypes[dtype].size);
  return OL_OK;
}

static bool has_nans_to_fill(const ol_tensor *tensor, const ol_table_request *request) {
  ol_rules rules;
  return ol_allocation_is_borrowed(tensor->allocation) &&
         ol_choose_rules(&request->target, request->contents, &rules) == OL_OK &&
         ol_tensor_inspect(tensor, &rules) == OL_OK && rules.missing;
}

static ol_status import(ol_arrow_data *data, ol_table_request *request, ol_tensor **result) {
  ol_tensor *tensor = NULL;
  ol_status status = ol_arrow_convert(data, OL_ARROW_WHOLE, request, &tensor);
  if (status == OL_OK && tensor && has_nans_to_fill(tensor, request)) {
    ol_tensor_release(tensor);
    if (request->copy == OL_COPY_NEVER)
      return ol_fail(OL_ERROR_COPY_NEEDED, "can't share the memory: values are missing");
    request->copy = OL_COPY_ALWAYS;
    status = ol_arrow_convert(data, OL_ARROW_WHOLE, request, &tensor);
  }
  if (status == OL_ERROR_COPY_NEEDED)
    return ol_fail(status, "can't share the memory: %s", ol_last_error());
  OL_TRY(status);
  ol_requirements wanted = ol_any_tensor();
  wanted.dtype = request->target.dtype;
  // A copy of tensors whose axes are permuted isn't in C order yet.
  wanted.c_order = !ol_allocation_is_borrowed(ol_tensor_allocation(tensor));
  if (request->copy == OL_COPY_NEVER) wanted.copy = OL_COPY_NEVER;
  status = ol_tensor_require(tensor, &wanted, result);
  ol_tensor_release(tensor);
  return status;
}

ol_status ol_tensor_from_arrow(const struct ArrowSchema *schema, struct ArrowArray *array,
                               ol_dtype dtype, const void *fill, ol_copy_rule copy,
                               ol_tensor **tensor) {
  if (!schema || !schema->release || !array || !array->release)
    return ol_fail(OL_ERROR_VALUE, "the Arrow schema or array is NULL, or has been released");
  ol_table_request request;
  ol_arrow_data *data = NULL;
  OL_TRY(make_request(dtype, fill, copy, &request));
  OL_TRY(ol_arrow_data_create(schema, array, &data));
  data->schema.release = NULL;
  const ol_status status = import(data, &request, tensor);
  (status == OL_OK ? array : &data->first)->release = NULL;
  ol_arrow_data_release(data);
  return status;
}

ol_status ol_tensor_from_arrow_stream(struct ArrowArrayStream *stream, ol_dtype dtype,
                                      const void *fill, ol_copy_rule copy, ol_tensor **tensor) {
  ol_table_request request;
  ol_arrow_data *data = NULL;
  OL_TRY(make_request(dtype, fill, copy, &request));
  OL_TRY(ol_arrow_data_open(stream, &data));
  ol_status status = ol_arrow_check_types(&data->schema, dtype);
  if (status == OL_OK) status = ol_arrow_data_read(data, stream);
  if (status == OL_OK) status = import(data, &request, tensor);
  ol_arrow_data_release(data);
  return status;
}
