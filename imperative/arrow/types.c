#include "imperative/arrow/types.h"

#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <stdlib.h>
#include <string.h>

const char *ol_arrow_format(ol_dtype dtype) {
  static const char *const formats[OL_DTYPE_COUNT] = {
      [OL_BOOL] = "b",   [OL_INT8] = "c",    [OL_UINT8] = "C",   [OL_INT16] = "s",
      [OL_UINT16] = "S", [OL_INT32] = "i",   [OL_UINT32] = "I",  [OL_INT64] = "l",
      [OL_UINT64] = "L", [OL_FLOAT16] = "e", [OL_FLOAT32] = "f", [OL_FLOAT64] = "g"};
  return formats[dtype];
}

static ol_dtype dtype_of(const char *format) {
  for (ol_dtype dtype = OL_BOOL; *format && !format[1] && dtype < OL_DTYPE_COUNT; dtype++)
    if (ol_arrow_format(dtype) && *ol_arrow_format(dtype) == *format) return dtype;
  return OL_DTYPE_ANY;
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *name_of(const char *format) {
  static const char *const names[][2] = {
      {"u", "string"},  {"U", "large_string"}, {"vu", "string_view"}, {"z", "binary"},
      {"Z", "binary"},  {"vz", "binary"},      {"w:", "binary"},      {"td", "date"},
      {"tt", "time"},   {"ts", "timestamp"},   {"tD", "duration"},    {"ti", "interval"},
      {"+s", "struct"}, {"+m", "map"},         {"+u", "union"},       {"+r", "run_end_encoded"},
      {"+", "list"}};
  for (size_t i = 0; i < OL_COUNT_OF(names); i++)
    if (starts_with(format, names[i][0])) return names[i][1];
  return format;
}

static ol_status malformed(const char *what) {
  return ol_fail(OL_ERROR_BUFFER, "the Arrow schema is malformed: %s", what);
}

ol_status ol_arrow_check_schema(const struct ArrowSchema *schema) {
  if (!schema || !schema->format) return malformed("a type is NULL");
  if (schema->n_children < 0 || (schema->n_children && !schema->children))
    return malformed("its children are missing");
  return OL_OK;
}

typedef struct text {
  const char *at, *end;
} text;

static bool equals(text a, const char *b) {
  return a.at && (size_t)(a.end - a.at) == strlen(b) && memcmp(a.at, b, strlen(b)) == 0;
}

// Metadata is a count, and then keys and values in turn, each after its length.
static text next_text(const char **metadata) {
  int32_t length = 0;
  memcpy(&length, *metadata, sizeof length);
  const text found = {*metadata + sizeof length, *metadata + sizeof length + OL_MAX(length, 0)};
  *metadata = found.end;
  return found;
}

static text find_metadata(const struct ArrowSchema *schema, const char *key) {
  int32_t count = 0;
  if (!schema->metadata) return (text){0};
  memcpy(&count, schema->metadata, sizeof count);
  for (const char *at = schema->metadata + sizeof count; count > 0; count--) {
    const text name = next_text(&at), value = next_text(&at);
    if (equals(name, key)) return value;
  }
  return (text){0};
}

const char *ol_arrow_metadata(const struct ArrowSchema *schema, const char *key, size_t *length) {
  const text value = find_metadata(schema, key);
  *length = value.at ? (size_t)(value.end - value.at) : 0;
  return value.at;
}

static text extension_of(const struct ArrowSchema *schema) {
  return find_metadata(schema, "ARROW:extension:name");
}

// An extension's storage may stand for anything, such as periods of time or a geometry. These are
// known to mean their numbers, and Hugging Face's names go on with a rank.
static ol_status check_extension(const struct ArrowSchema *schema) {
  static const char hugging_face[] = "datasets.features.features.Array";
  const text name = extension_of(schema);
  if (!name.at || equals(name, "arrow.fixed_shape_tensor") || equals(name, "arrow.bool8") ||
      equals((text){name.at, OL_MIN(name.end, name.at + strlen(hugging_face))}, hugging_face))
    return OL_OK;
  return ol_fail(OL_ERROR_TYPE, "type %.*s is not supported; drop it, or cast it to numbers",
                 (int)OL_MIN(100, name.end - name.at), name.at);
}

bool ol_arrow_is_table(const struct ArrowSchema *schema) {
  return strcmp(schema->format, "+s") == 0 && !extension_of(schema).at;
}

// Skips white space, and then `wanted` if that comes next.
static bool skip(text *json, char wanted) {
  while (json->at < json->end && (unsigned char)*json->at <= ' ') json->at++;
  if (json->at == json->end || *json->at != wanted) return false;
  json->at++;
  return true;
}

// Moves to just after `"key": [` in a JSON object, if that is there.
static bool find_list(text *json, const char *key) {
  while (json->at < json->end) {
    if (*json->at++ != '"') continue;
    text string = {json->at, json->at};
    while (string.end < json->end && *string.end != '"')
      string.end += *string.end == '\\' && string.end + 1 < json->end ? 2 : 1;
    if (string.end == json->end) return false;
    json->at = string.end + 1;
    if (equals(string, key) && skip(json, ':')) return skip(json, '[');
  }
  return false;
}

// Returns how many small, non-negative integers the list has, or -1.
static int read_list(text json, int room, int64_t *values) {
  int count = 0;
  for (; !skip(&json, ']'); count++) {
    if (count == room || (count && !skip(&json, ',')) || skip(&json, ']')) return -1;
    const char *first = json.at;
    for (values[count] = 0; json.at < json.end && *json.at >= '0' && *json.at <= '9'; json.at++) {
      values[count] = 10 * values[count] + (*json.at - '0');
      if (values[count] > INT32_MAX) return -1;
    }
    if (json.at == first) return -1;
  }
  return count;
}

// Arrow's fixed-shape tensor is a fixed-size list with a shape, and perhaps an order for its axes.
static ol_status add_tensor_axes(const struct ArrowSchema *schema, int64_t width,
                                 ol_arrow_type *type) {
  const text metadata = find_metadata(schema, "ARROW:extension:metadata");
  text json = metadata;
  int64_t *shape = type->shape + type->ndim, *axes = type->axes + type->ndim, size = 1;
  const int ndim =
      find_list(&json, "shape") ? read_list(json, OL_MAX_RANK - type->ndim, shape) : -1;
  bool overflow = false;
  for (int axis = 0; axis < ndim; axis++) {
    overflow |= __builtin_mul_overflow(size, shape[axis], &size);
    axes[axis] = axis;
  }
  if (ndim < 0 || overflow || size != width) return malformed("a tensor's shape isn't its size");
  json = metadata;
  if (find_list(&json, "permutation")) {
    type->is_permuted = true;
    if (read_list(json, ndim, axes) != ndim) return malformed("a tensor's permutation is amiss");
  }
  for (int axis = 0; axis < ndim; axis++) axes[axis] += type->ndim;
  type->ndim += ndim;
  return OL_OK;
}

static bool is_list(const char *format) {
  return starts_with(format, "+w:") || strcmp(format, "+l") == 0 || strcmp(format, "+L") == 0 ||
         strcmp(format, "+vl") == 0 || strcmp(format, "+vL") == 0;
}

static ol_status add_list(const struct ArrowSchema *schema, ol_arrow_type *type) {
  if (type->level_count == OL_ARROW_MAX_LEVELS || type->ndim == OL_MAX_RANK)
    return ol_fail(OL_ERROR_TYPE, "its lists are nested too deeply");
  if (schema->n_children != 1) return malformed("a list needs one child");
  ol_arrow_level *level = &type->levels[type->level_count++];
  *level = (ol_arrow_level){.width = -1, .axis = type->ndim};
  if (schema->format[1] == 'w') {
    char *end = NULL;
    level->width = strtoll(schema->format + 3, &end, 10);
    if (*end || end == schema->format + 3 || level->width < 0 || level->width > INT32_MAX)
      return malformed("a list's size is no count");
    if (equals(extension_of(schema), "arrow.fixed_shape_tensor"))
      return add_tensor_axes(schema, level->width, type);
  } else {
    level->is_view = schema->format[1] == 'v';
    level->offset_size = schema->format[1 + level->is_view] == 'l' ? 4 : 8;
  }
  type->axes[type->ndim] = type->ndim;
  type->shape[type->ndim++] = OL_MAX(level->width, 0);
  return OL_OK;
}

// The format is "d:PRECISION,SCALE" or "d:PRECISION,SCALE,BITS".
static ol_status read_decimal(const char *format, ol_dtype wanted, ol_arrow_type *type,
                              ol_column *column) {
  char *at = strchr(format, ',');
  const long scale = at ? strtol(at + 1, &at, 10) : 0;
  const long bits = at && *at == ',' ? strtol(at + 1, &at, 10) : 128;
  if (!at || *at || labs(scale) > 1000 || (bits != 32 && bits != 64 && bits != 128 && bits != 256))
    return malformed("a decimal's scale or width is amiss");
  if (wanted == OL_DTYPE_ANY)
    return ol_fail(OL_ERROR_TYPE, "type decimal needs a dtype: a float, or an integer if its "
                                  "values are whole");
  column->dtype = wanted == OL_UINT64 ? OL_UINT64 : ol_is_integer(wanted) ? OL_INT64 : OL_FLOAT64;
  column->encoding = OL_ENCODING_DECIMAL;
  column->scale = (int)scale;
  type->value_size = bits / 8;
  return OL_OK;
}

static ol_status read_values(const struct ArrowSchema *schema, ol_dtype wanted, ol_arrow_type *type,
                             ol_column *column) {
  column->dtype = dtype_of(schema->format);
  if (column->dtype == OL_BOOL) column->encoding = OL_ENCODING_BITS;
  if (column->dtype == OL_INT8 && equals(extension_of(schema), "arrow.bool8"))
    column->dtype = OL_BOOL;
  if (schema->dictionary)
    return ol_fail(OL_ERROR_TYPE, "its values are encoded twice; decode them once");
  if (starts_with(schema->format, "d:")) return read_decimal(schema->format, wanted, type, column);
  if (column->dtype == OL_DTYPE_ANY && strcmp(schema->format, "n") != 0)
    return ol_fail(
        OL_ERROR_TYPE, "type %s%s%.20s is not supported; drop it, or encode it as numbers",
        type->ndim > 1 ? "list of " : "",
        column->code_dtype == OL_DTYPE_ANY ? "" : "dictionary of ", name_of(schema->format));
  if (column->dtype != OL_DTYPE_ANY && column->encoding == OL_ENCODING_PLAIN)
    type->value_size = ol_dtypes[column->dtype].size;
  return OL_OK;
}

static ol_status enter(const struct ArrowSchema *inner, const struct ArrowSchema **schema) {
  OL_TRY(ol_arrow_check_schema(*schema = inner));
  return check_extension(inner);
}

ol_status ol_arrow_read_type(const struct ArrowSchema *schema, int64_t field, ol_dtype wanted,
                             ol_arrow_type *type, ol_column *column) {
  type->level_count = 0;
  type->value_size = type->shape[0] = type->axes[0] = 0;
  type->ndim = 1;
  type->is_permuted = false;
  if (field >= 0)
    type->levels[type->level_count++] = (ol_arrow_level){.child = field, .width = 1, .axis = 1};
  OL_TRY(enter(field >= 0 ? schema->children[field] : schema, &schema));
  while (is_list(schema->format)) {
    OL_TRY(add_list(schema, type));
    OL_TRY(enter(schema->children[0], &schema));
  }
  column->has_run_ends = strcmp(schema->format, "+r") == 0;
  if (column->has_run_ends && schema->n_children != 2) return malformed("runs need two children");
  if (column->has_run_ends || schema->dictionary) {
    const struct ArrowSchema *codes = column->has_run_ends ? schema->children[0] : schema;
    OL_TRY(ol_arrow_check_schema(codes));
    column->code_dtype = dtype_of(codes->format);
    if (column->code_dtype == OL_DTYPE_ANY || !ol_is_integer(column->code_dtype))
      return malformed("its codes or run ends aren't integers");
    OL_TRY(enter(column->has_run_ends ? schema->children[1] : schema->dictionary, &schema));
  }
  return read_values(schema, wanted, type, column);
}

ol_dtype ol_arrow_number_dtype(const struct ArrowSchema *schema) {
  ol_arrow_type type;
  ol_column column = {.code_dtype = OL_DTYPE_ANY};
  const bool is_plain = ol_arrow_check_schema(schema) == OL_OK &&
                        ol_arrow_read_type(schema, -1, OL_DTYPE_ANY, &type, &column) == OL_OK &&
                        column.code_dtype == OL_DTYPE_ANY;
  return is_plain ? column.dtype : OL_DTYPE_ANY;
}
