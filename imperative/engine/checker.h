// Conversion that finds the values which wouldn't survive it: missing ones, and integers that the
// dtype can't hold. imperative/copy/rules.h chooses the rules. Any thread may call, and nothing
// here passes the gate. Sources are host memory, and may be unaligned or byte-swapped.
#pragma once

#include "imperative/engine/converter.h"
#include "imperative/engine/loops/marks.h"
#include "imperative/tensor/shape.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

// What values become, and what the conversions under these rules have found.
typedef struct ol_rules {
  ol_dtype dtype;
  bool checks;        // if not, values convert as in `astype`
  bool must_be_exact; // the dtype wasn't asked for, so a float mustn't round an integer
  bool has_fill;      // the user gave `fill`; otherwise that is NaN, or unused
  ol_item fill;
  _Atomic int64_t missing, misfits;
  ol_number misfit; // one of them
} ol_rules;

static inline ol_rules ol_astype_rules(ol_dtype dtype) { return (ol_rules){.dtype = dtype}; }

// The values of the integer dtype `from` that the integer dtype `to` holds.
static inline ol_range ol_range_of(ol_dtype to, ol_dtype from) {
  const bool to_signed = ol_dtypes[to].kind == OL_KIND_SIGNED;
  const bool from_signed = ol_dtypes[from].kind == OL_KIND_SIGNED;
  const int width = 8 * ol_dtypes[from].size, bits = 8 * ol_dtypes[to].size;
  // Between signed dtypes, the bias moves the range up to start at 0.
  const bool is_moved = to_signed && from_signed;
  const int held = is_moved ? bits : OL_MIN(bits - to_signed, width - from_signed);
  if (held >= width) return (ol_range){0};
  return (ol_range){is_moved ? UINT64_C(1) << (bits - 1) : 0, UINT64_MAX << held};
}

// Whether the integer dtype `to` holds the number, which is an int64, a uint64 or OL_DTYPE_ANY.
static inline bool ol_number_fits(const ol_number *number, ol_dtype to) {
  if (number->dtype == OL_DTYPE_ANY) return false;
  const ol_range range = ol_range_of(to, number->dtype);
  uint64_t bits = 0;
  __builtin_memcpy(&bits, number->item.bytes, sizeof bits);
  return ((bits + range.bias) & range.excess) == 0;
}

// Whether any value of `from` could be missing or not fit.
static inline bool ol_needs_check(const ol_rules *rules, ol_dtype from) {
  const ol_dtype to = rules->dtype;
  if (!rules->checks || from == OL_BOOL || (to == from && !rules->has_fill)) return false;
  if (ol_is_inexact(from)) return rules->has_fill || !ol_is_inexact(to);
  if (ol_is_integer(to)) return ol_range_of(to, from).excess != 0;
  return rules->must_be_exact && ol_dtypes[from].size == 8;
}

// Whether the conversions so far have met a value that they can't give.
static inline bool ol_rules_are_broken(const ol_rules *rules) {
  return rules->misfits || (rules->missing && !rules->has_fill && !ol_is_inexact(rules->dtype));
}

enum { OL_CHECK_BLOCK = 1024 };

typedef struct ol_block_set {
  uint64_t words[OL_CHECK_BLOCK / 64];
} ol_block_set;

static inline int64_t ol_set_size(const ol_block_set *set, int64_t count) {
  return OL_PICK_LEVEL(ol_mark_loops)->fill[0](NULL, 0, set->words, count, NULL);
}

// Adds the elements whose byte in `mask` isn't 0. `count` is at most OL_CHECK_BLOCK.
void ol_mark_masked(ol_block_set *set, const char *mask, int64_t stride, int64_t count);

// The rules for one source dtype. A plain value that owns nothing.
typedef struct ol_checker {
  ol_rules *rules;
  ol_converter converter;
  ol_mark_loop *mark; // NULL if every value will do
  ol_dtype tested;
  ol_converter to_tested;
  ol_range range;
} ol_checker;

void ol_checker_init(ol_checker *checker, ol_rules *rules, ol_dtype from, bool swapped);

// Converts at most OL_CHECK_BLOCK elements, of which those in `absent` are known to be missing;
// that may be NULL. With a NULL `to` it only looks, and with a NULL `from` all are absent.
void ol_convert_block(const ol_checker *checker, char *to, int64_t to_stride, const char *from,
                      int64_t from_stride, int64_t count, const ol_block_set *absent);

// ol_convert_run, for any number of adjacent source elements.
static inline void ol_convert_checked(const ol_checker *checker, char *to, int64_t to_stride,
                                      const char *from, int64_t count) {
  const int64_t size = checker->converter.from_size;
  if (!checker->mark) ol_convert_run(&checker->converter, to, to_stride, from, size, count);
  for (int64_t at = 0; checker->mark && at < count; at += OL_CHECK_BLOCK)
    ol_convert_block(checker, to + at * to_stride, to_stride, from + at * size, size,
                     OL_MIN(OL_CHECK_BLOCK, count - at), NULL);
}

// Finds what a conversion would, and writes nothing. A repeated element counts once.
void ol_check_elements(const ol_strided *elements, ol_rules *rules);

// Converts elements of one shape, of which those that the bools of `mask` mark are missing.
void ol_copy_masked(const ol_strided *to, const ol_strided *from, const ol_strided *mask,
                    ol_rules *rules);
