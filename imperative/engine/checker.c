#include "imperative/engine/checker.h"

#include "imperative/engine/iterator.h"
#include "imperative/engine/scratch.h"

#include <assert.h>

void ol_mark_masked(ol_block_set *set, const char *mask, int64_t stride, int64_t count) {
  OL_SCRATCH(char, packed, OL_CHECK_BLOCK);
  if (stride != 1) ol_move_plane(&(ol_plane){packed, mask, count, 1, stride, .rows = 1}, 1);
  OL_PICK_LEVEL(ol_mark_loops)->nonzero_bytes(set->words, stride == 1 ? mask : packed, count);
}

void ol_checker_init(ol_checker *self, ol_rules *rules, ol_dtype from, bool swapped) {
  const ol_mark_loops *loops = OL_PICK_LEVEL(ol_mark_loops);
  self->rules = rules;
  self->mark = NULL;
  ol_converter_init(&self->converter, rules->dtype, from, swapped);
  if (!ol_needs_check(rules, from)) return;
  self->tested = from;
  self->range = (ol_range){0};
  if (from == OL_FLOAT64) {
    self->mark = loops->nan_float64;
  } else if (ol_is_inexact(from)) {
    self->tested = ol_dtypes[from].kind == OL_KIND_FLOAT ? OL_FLOAT32 : OL_COMPLEX64;
    self->mark = self->tested == OL_FLOAT32 ? loops->nan_float32 : loops->nan_complex64;
  } else if (ol_is_integer(rules->dtype)) {
    self->range = ol_range_of(rules->dtype, from);
    self->mark = loops->out_of_range[ol_size_class(ol_dtypes[from].size)];
  } else {
    self->mark = from == OL_INT64 ? loops->inexact_int64 : loops->inexact_uint64;
  }
  ol_converter_init(&self->to_tested, self->tested, from, swapped);
}

static bool mark_through_buffer(const ol_checker *self, ol_block_set *set, const char *from,
                                int64_t stride, int64_t count) {
  OL_SCRATCH(uint64_t, buffer, OL_CHECK_BLOCK);
  ol_convert_run(&self->to_tested, (char *)buffer, self->to_tested.to_size, from, stride, count);
  return self->mark(set->words, (const char *)buffer, count, self->range);
}

// What lies under a null is no value, so it needn't fit.
static OL_COLD void count_misfits(const ol_checker *self, ol_block_set *marked, const char *from,
                                  int64_t stride, int64_t count, const ol_block_set *absent) {
  for (size_t i = 0; absent && i < OL_COUNT_OF(marked->words); i++)
    marked->words[i] &= ~absent->words[i];
  const int64_t found = ol_set_size(marked, count);
  if (!found || atomic_fetch_add(&self->rules->misfits, found)) return;
  int64_t at = 0;
  while (!(marked->words[at / 64] >> at % 64 & 1)) at++;
  self->rules->misfit.dtype = self->tested;
  ol_convert_run(&self->to_tested, self->rules->misfit.item.bytes, 0, from + at * stride, 0, 1);
}

void ol_convert_block(const ol_checker *self, char *to, int64_t to_stride, const char *from,
                      int64_t from_stride, int64_t count, const ol_block_set *absent) {
  assert(count <= OL_CHECK_BLOCK && (from || absent));
  if (to && from) ol_convert_run(&self->converter, to, to_stride, from, from_stride, count);
  ol_block_set marked = {0};
  if (self->mark && from &&
      (self->to_tested.step_count || from_stride != self->to_tested.from_size
           ? mark_through_buffer(self, &marked, from, from_stride, count)
           : self->mark(marked.words, from, count, self->range))) {
    if (ol_is_integer(self->tested)) {
      count_misfits(self, &marked, from, from_stride, count, absent);
    } else {
      for (size_t i = 0; absent && i < OL_COUNT_OF(marked.words); i++)
        marked.words[i] |= absent->words[i];
      absent = &marked;
    }
  }
  if (!absent) return;
  const int64_t missing =
      OL_PICK_LEVEL(ol_mark_loops)
          ->fill[ol_size_class(self->converter.to_size)](to, to_stride, absent->words, count,
                                                         to ? self->rules->fill.bytes : NULL);
  if (missing) self->rules->missing += missing;
}

// Short runs are packed together first, since a call for each would cost more than the test.
static void check_plane(void *context, char *const *data, const ol_axis *run, const ol_axis *rows) {
  const ol_checker *self = context;
  const int64_t size = self->converter.from_size;
  const ol_plane plane = {data[0],         data[0],      run->length, 0,
                          run->strides[0], rows->length, 0,           rows->strides[0]};
  OL_SCRATCH(ol_item, packed, OL_CHECK_BLOCK);
  ol_plane piece;
  for (ol_plane_cutter at = {0}; ol_cut_plane(&plane, OL_CHECK_BLOCK, &at, &piece);) {
    const bool packs = piece.rows > 1;
    if (packs) ol_pack_plane(piece, size, packed->bytes);
    ol_convert_block(self, NULL, 0, packs ? packed->bytes : piece.from,
                     packs ? size : piece.from_step, piece.rows * piece.columns, NULL);
  }
}

void ol_check_elements(const ol_strided *elements, ol_rules *rules) {
  int64_t shape[OL_MAX_RANK];
  const ol_strided distinct = ol_without_repeats(elements, shape);
  ol_checker self;
  ol_checker_init(&self, rules, elements->dtype, elements->swapped);
  if (self.mark) ol_iterate_planes(1, &distinct, self.converter.from_size, check_plane, &self);
}

enum { TO, FROM, MASK };

static void copy_masked_run(void *checker, char *const *data, const int64_t *strides,
                            int64_t count) {
  for (int64_t at = 0; at < count; at += OL_CHECK_BLOCK) {
    const int64_t length = OL_MIN(OL_CHECK_BLOCK, count - at);
    ol_block_set masked = {0};
    ol_mark_masked(&masked, data[MASK] + at * strides[MASK], strides[MASK], length);
    ol_convert_block(checker, data[TO] + at * strides[TO], strides[TO],
                     data[FROM] + at * strides[FROM], strides[FROM], length, &masked);
  }
}

void ol_copy_masked(const ol_strided *to, const ol_strided *from, const ol_strided *mask,
                    ol_rules *rules) {
  ol_checker self;
  ol_checker_init(&self, rules, from->dtype, from->swapped);
  ol_iterate(3, (const ol_strided[]){*to, *from, *mask},
             self.converter.to_size + self.converter.from_size, copy_masked_run, &self);
}
