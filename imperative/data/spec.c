#include "imperative/data/spec.h"

#include "imperative/tensor/tensor.h"

#include <inttypes.h>
#include <string.h>

static const int64_t first_axis[] = {0};

const ol_batch_spec *ol_plain_spec(void) {
  static const ol_batch_spec plain = {
      .target = {.fill.dtype = OL_DTYPE_ANY, .dtype = OL_DTYPE_ANY, .if_empty = OL_FLOAT64},
      .padding = {1, first_axis, NULL, 1, OL_SIDE_RIGHT, OL_SIDE_NONE, OL_INT64, false},
      .pad.dtype = OL_DTYPE_ANY};
  return &plain;
}

static ol_status read_moment(const char *name, const ol_tensor *value, ol_strided *moment) {
  if (!value) return OL_OK;
  if (!ol_place_is_host(ol_tensor_place(value)))
    return ol_fail(OL_ERROR_VALUE, "%s must be on a host place, not on %s", name,
                   ol_place_name(ol_tensor_place(value)));
  *moment = ol_elements(value);
  return ol_tensor_pass(value, OL_READ);
}

static ol_status read_number(const char *name, const ol_tensor *value, ol_number *number) {
  if (!value) return OL_OK;
  if (value->size != 1)
    return ol_fail(OL_ERROR_VALUE, "%s must be one number, not of shape %s", name,
                   ol_shape_text(value->ndim, value->shape).text);
  OL_TRY(read_moment(name, value, &(ol_strided){0}));
  number->dtype = value->dtype;
  memcpy(number->item.bytes, value->data, (size_t)ol_itemsize(value));
  return OL_OK;
}

static ol_status read_field(ol_batch_spec *self, const ol_field *field) {
  ol_target *target = &self->target;
  if (field->dtype != OL_DTYPE_ANY) OL_TRY(ol_dtype_check(field->dtype));
  OL_TRY(read_moment("mean", field->mean, &self->mean));
  OL_TRY(read_moment("std", field->std, &self->std));
  OL_TRY(read_number("pad", field->pad, &self->pad));
  OL_TRY(read_number("fill", field->fill, &target->fill));
  self->length = field->length;
  self->axis_count = field->axis_count;
  self->axes = field->axes;
  self->keeps_order = field->keeps_order;
  target->dtype = field->dtype;
  target->normalizes = field->mean || field->std;
  if (field->pad) target->if_empty = field->pad->dtype;
  if (target->normalizes && field->dtype != OL_DTYPE_ANY &&
      ol_dtypes[field->dtype].kind != OL_KIND_FLOAT)
    return ol_fail(OL_ERROR_TYPE, "mean and std need a float dtype, not %s",
                   ol_dtypes[field->dtype].name);
  return OL_OK;
}

static ol_status check_padding(const ol_batch_spec *self) {
  const ol_padding *padding = &self->padding;
  if (padding->axis_count < 1 || padding->axis_count > OL_MAX_RANK)
    return ol_fail(OL_ERROR_VALUE, "pad_axes can't have %d axes", padding->axis_count);
  bool has_length = false;
  for (int i = 0; i < padding->axis_count; i++) {
    const int64_t length = padding->lengths ? padding->lengths[i] : self->length;
    if (length < 0)
      return ol_fail(OL_ERROR_VALUE, "length must not be negative, but is %" PRId64, length);
    has_length |= length > 0;
  }
  if (padding->multiple < 1 || padding->multiple > INT32_MAX)
    return ol_fail(OL_ERROR_VALUE, "multiple must be from 1 to 2**31 - 1, not %" PRId64,
                   padding->multiple);
  if (padding->side == OL_SIDE_NONE || (unsigned)padding->side > OL_SIDE_CENTER ||
      (unsigned)padding->truncate > OL_SIDE_LEFT)
    return ol_fail(OL_ERROR_VALUE, "padding can't have side %d and truncate %d", (int)padding->side,
                   (int)padding->truncate);
  if (padding->truncate != OL_SIDE_NONE && !has_length)
    return ol_fail(OL_ERROR_VALUE, "truncate needs a length to cut to");
  if (padding->packs &&
      (ol_spec_has_pad(self) || padding->multiple != 1 || padding->side != OL_SIDE_RIGHT ||
       padding->axis_count != 1 || padding->axes[0] != 0))
    return ol_fail(OL_ERROR_VALUE, "samples with offsets are joined along their first axis, so "
                                   "they take no pad, pad_axes, multiple or side");
  return ol_dtype_check(padding->mask_dtype);
}

ol_status ol_batch_spec_init(ol_batch_spec *self, const ol_field *field, const ol_padding *padding,
                             bool has_companion) {
  *self = *ol_plain_spec();
  if (field) OL_TRY(read_field(self, field));
  if (padding) self->padding = *padding;
  if (!self->padding.axes) {
    self->padding.axes = first_axis;
    self->padding.axis_count = 1;
  }
  self->has_companion = has_companion || self->padding.packs;
  self->target.pads = ol_spec_has_pad(self) || self->padding.packs;
  return check_padding(self);
}
