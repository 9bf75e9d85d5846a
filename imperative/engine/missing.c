#include "imperative/engine/missing.h"

#include "imperative/engine/iterator.h"
#include "imperative/engine/scratch.h"

#include <inttypes.h>

static ol_element_test make_test(ol_mark_loop *mark, ol_dtype tested, ol_dtype dtype,
                                 bool swapped) {
  ol_element_test test = {mark};
  ol_converter_init(&test.converter, tested, dtype, swapped);
  return test;
}

ol_element_test ol_mask_test(void) {
  return make_test(OL_PICK_LEVEL(ol_missing_loops)->nonzero_bytes, OL_UINT8, OL_UINT8, false);
}

ol_element_test ol_nan_test(ol_dtype dtype, bool swapped) {
  const ol_missing_loops *loops = OL_PICK_LEVEL(ol_missing_loops);
  if (ol_dtypes[dtype].kind != OL_KIND_FLOAT) return (ol_element_test){0};
  return dtype == OL_FLOAT64 ? make_test(loops->nan_float64, dtype, dtype, swapped)
                             : make_test(loops->nan_float32, OL_FLOAT32, dtype, swapped);
}

ol_element_test ol_inexact_test(ol_dtype dtype, bool swapped) {
  const ol_missing_loops *loops = OL_PICK_LEVEL(ol_missing_loops);
  if (dtype != OL_INT64 && dtype != OL_UINT64) return (ol_element_test){0};
  return make_test(dtype == OL_INT64 ? loops->inexact_int64 : loops->inexact_uint64, dtype, dtype,
                   swapped);
}

static bool mark_through_buffer(const ol_element_test *test, const char *from, int64_t stride,
                                int64_t count, ol_block_set *set) {
  OL_SCRATCH(uint64_t, buffer, OL_MISSING_BLOCK);
  ol_convert_run(&test->converter, (char *)buffer, test->converter.to_size, from, stride, count);
  return test->mark(set->words, (const char *)buffer, count);
}

bool ol_mark_elements(const ol_element_test *test, const char *from, int64_t stride, int64_t count,
                      ol_block_set *set) {
  if (!test->mark) return false;
  if (test->converter.step_count == 0 && stride == test->converter.from_size)
    return test->mark(set->words, from, count);
  return mark_through_buffer(test, from, stride, count, set);
}

int64_t ol_count_in_run(const ol_element_test *test, const char *from, int64_t stride,
                        int64_t count) {
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += OL_MISSING_BLOCK) {
    const int64_t length = OL_MIN(OL_MISSING_BLOCK, count - first);
    ol_block_set set = {0};
    if (ol_mark_elements(test, from + first * stride, stride, length, &set))
      found += ol_set_size(&set, length);
  }
  return found;
}

typedef struct search {
  ol_element_test test;
  _Atomic int64_t found;
} search;

// Short runs are packed together first, since a call for each would cost more than the test.
static void search_plane(void *context, char *const *data, const ol_axis *run,
                         const ol_axis *rows) {
  search *self = context;
  const int64_t size = self->test.converter.from_size;
  const ol_plane plane = {data[0],         data[0],      run->length, 0,
                          run->strides[0], rows->length, 0,           rows->strides[0]};
  OL_SCRATCH(uint64_t, packed, OL_MISSING_BLOCK);
  int64_t found = 0;
  ol_plane piece;
  for (ol_plane_cutter at = {0}; ol_cut_plane(&plane, OL_MISSING_BLOCK, &at, &piece);) {
    if (piece.rows > 1) ol_pack_plane(piece, size, (char *)packed);
    found +=
        piece.rows > 1
            ? ol_count_in_run(&self->test, (const char *)packed, size, piece.rows * piece.columns)
            : ol_count_in_run(&self->test, piece.from, piece.from_step, piece.columns);
  }
  if (found) self->found += found;
}

static int64_t count_passing(ol_element_test test, const ol_strided *elements) {
  search self = {test};
  if (test.mark) ol_iterate_planes(1, elements, test.converter.from_size, search_plane, &self);
  return self.found;
}

int64_t ol_count_nans(const ol_strided *elements) {
  return count_passing(ol_nan_test(elements->dtype, elements->swapped), elements);
}

int64_t ol_count_inexact(const ol_strided *elements) {
  return count_passing(ol_inexact_test(elements->dtype, elements->swapped), elements);
}

typedef struct filling {
  ol_converter converter;
  ol_element_test nans, mask;
  const void *fill;
  _Atomic int64_t missing;
} filling;

enum { TO, FROM, MASK };

static void fill_run(void *context, char *const *data, const int64_t *strides, int64_t count) {
  filling *self = context;
  int64_t missing = 0;
  for (int64_t first = 0; first < count; first += OL_MISSING_BLOCK) {
    const int64_t length = OL_MIN(OL_MISSING_BLOCK, count - first);
    char *to = data[TO] + first * strides[TO];
    const char *from = data[FROM] + first * strides[FROM];
    ol_block_set set = {0};
    ol_convert_run(&self->converter, to, strides[TO], from, strides[FROM], length);
    bool any = ol_mark_elements(&self->nans, from, strides[FROM], length, &set);
    if (self->mask.mark)
      any |= ol_mark_elements(&self->mask, data[MASK] + first * strides[MASK], strides[MASK],
                              length, &set);
    if (any)
      missing += ol_fill_set(to, strides[TO], self->converter.to_size, &set, length, self->fill);
  }
  if (missing) self->missing += missing;
}

int64_t ol_copy_filling(const ol_strided *to, const ol_strided *from, const ol_strided *mask,
                        const void *fill) {
  filling self = {.fill = fill};
  ol_converter_init(&self.converter, to->dtype, from->dtype, from->swapped);
  if (ol_nan_is_missing(to->dtype, from->dtype))
    self.nans = ol_nan_test(from->dtype, from->swapped);
  if (mask) self.mask = ol_mask_test();
  const ol_strided operands[] = {*to, *from, mask ? *mask : *from};
  ol_iterate(mask ? 3 : 2, operands, self.converter.to_size + self.converter.from_size, fill_run,
             &self);
  return self.missing;
}

ol_status ol_refuse_missing(int64_t count, ol_dtype to) {
  return ol_fail(OL_ERROR_VALUE,
                 "%" PRId64 " missing value%s (null, NA or NaN) can't become %s; pass a float "
                 "dtype, or a fill, as in to_variable(value, fill=0)",
                 count, count == 1 ? "" : "s", ol_dtypes[to].name);
}

ol_status ol_refuse_inexact(int64_t count) {
  return ol_fail(
      OL_ERROR_VALUE,
      "missing values make the result float64, which would round %" PRId64
      " valid integer%s; pass a dtype, or an integer fill, as in to_variable(value, fill=0)",
      count, count == 1 ? "" : "s");
}

ol_dtype ol_dtype_with_missing(ol_dtype own, ol_fill fill) {
  const bool needs_float = fill.value ? ol_is_inexact(fill.dtype) : own != OL_BOOL;
  return needs_float && !ol_is_inexact(own) ? OL_FLOAT64 : own;
}

// Integers wrap back to themselves, and float64 rounds large ones, so neither alone shows it.
static bool holds_exactly(ol_dtype dtype, const void *item, ol_fill fill) {
  _Alignas(OL_MAX_ITEM_SIZE) char back[OL_MAX_ITEM_SIZE];
  double given = 0, held = 0;
  ol_convert_value(OL_FLOAT64, &given, fill.dtype, fill.value);
  ol_convert_value(OL_FLOAT64, &held, dtype, item);
  if (given != held) return false;
  if (!ol_is_integer(fill.dtype)) return given < (dtype == OL_UINT64 ? 0x1p64 : 0x1p63);
  ol_convert_value(fill.dtype, back, dtype, item);
  return memcmp(back, fill.value, ol_dtypes[fill.dtype].size) == 0;
}

ol_status ol_convert_fill(ol_fill fill, ol_dtype dtype, void *item) {
  if (ol_dtypes[fill.dtype].kind == OL_KIND_COMPLEX && ol_dtypes[dtype].kind != OL_KIND_COMPLEX)
    return ol_fail(OL_ERROR_TYPE, "a complex fill can't become %s", ol_dtypes[dtype].name);
  ol_convert_value(dtype, item, fill.dtype, fill.value);
  if (ol_is_inexact(dtype) || holds_exactly(dtype, item, fill)) return OL_OK;
  double given = 0;
  ol_convert_value(OL_FLOAT64, &given, fill.dtype, fill.value);
  return ol_fail(OL_ERROR_VALUE, "fill=%.17g doesn't fit %s; pass another fill, or another dtype",
                 given, ol_dtypes[dtype].name);
}
