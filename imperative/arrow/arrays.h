// Checked reads of one Arrow array.
#pragma once

#include <onloan/arrow.h>
#include <string.h>

// No array comes near this, and below it no offset in bytes can overflow.
#define OL_ARROW_MAX_LENGTH (INT64_C(1) << 56)

static inline ol_status ol_arrow_malformed(const char *what) {
  return ol_fail(OL_ERROR_BUFFER, "the Arrow array is malformed: %s", what);
}

// Whether items `first` to `end` can be read.
static inline ol_status ol_arrow_check_array(const struct ArrowArray *array, int64_t buffers,
                                             int64_t first, int64_t end) {
  if (!array) return ol_arrow_malformed("a child or a dictionary is NULL");
  if ((uint64_t)array->length > OL_ARROW_MAX_LENGTH ||
      (uint64_t)array->offset > OL_ARROW_MAX_LENGTH)
    return ol_arrow_malformed("its length or offset is out of range");
  if (first < 0 || end > array->length)
    return ol_arrow_malformed("a child is too short for its parent");
  if (buffers == 0 || first == end) return OL_OK;
  if (array->n_buffers != buffers || !array->buffers || (buffers > 1 && !array->buffers[1]) ||
      !(buffers == 1 || array->buffers[buffers - 1]))
    return ol_arrow_malformed("its buffers aren't those of its type");
  return array->null_count > 0 && !array->buffers[0]
             ? ol_arrow_malformed("it has nulls and no bitmap")
             : OL_OK;
}

static inline const uint8_t *ol_arrow_validity_of(const struct ArrowArray *array) {
  return array->null_count == 0 ? NULL : array->buffers[0];
}

static inline int64_t ol_arrow_integer_at(const struct ArrowArray *array, int buffer, int size,
                                          int64_t index) {
  const char *from = (const char *)array->buffers[buffer] + (array->offset + index) * size;
  int32_t narrow = 0;
  int64_t wide = 0;
  if (size == sizeof narrow)
    memcpy(&narrow, from, sizeof narrow);
  else
    memcpy(&wide, from, sizeof wide);
  return wide + narrow;
}

static inline bool ol_arrow_is_valid(const uint8_t *validity, int64_t index) {
  return validity[index >> 3] >> (index & 7) & 1;
}
