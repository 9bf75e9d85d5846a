// The rules of every way in: which dtype values become, what stands in for missing ones, and what
// is refused. Whoever reads the values notes what they hold, chooses the rules here, converts under
// them (imperative/engine/checker.h), and then asks here whether that broke any.
#pragma once

#include "imperative/engine/checker.h"
#include "imperative/tensor/promotion.h"

// What the caller has asked for. Start from ol_target_of.
typedef struct ol_target {
  ol_number fill;    // its dtype is OL_DTYPE_ANY if there is none
  ol_dtype dtype;    // may be OL_DTYPE_ANY
  ol_dtype if_empty; // for values that show no dtype, such as `[]`
  bool normalizes;   // a mean and a std come between the conversion and `dtype`
  bool pads;         // then `array([])` and `tensor([])` count as empty lists among other values
  bool is_part;      // the values will be joined with others, and converted again with those
} ol_target;

static inline ol_target ol_target_of(ol_dtype dtype) {
  return (ol_target){.fill.dtype = OL_DTYPE_ANY, .dtype = dtype, .if_empty = OL_FLOAT64};
}

// Whether the dtype that values become is settled without a look at their range.
static inline bool ol_has_dtype(const ol_target *target) {
  return target->dtype != OL_DTYPE_ANY || target->normalizes;
}

// What the values hold. All zeros for no values.
typedef struct ol_contents {
  ol_dtype_set dtypes;
  bool has_missing;          // a null, a None or a masked element; NaNs don't count here
  bool has_large_integer;    // a Python integer that only uint64 holds
  ol_dtype_set empty_dtypes; // of such empty vectors of floats
} ol_contents;

// Whether a value is `[]`, which suits any rank where there is padding.
static inline bool ol_is_empty_list(const ol_strided *value) {
  return value->ndim == 1 && value->shape[0] == 0;
}

static inline ol_contents ol_contents_of(const ol_target *target, const ol_strided *value) {
  if (target->pads && ol_is_empty_list(value) && ol_is_inexact(value->dtype))
    return (ol_contents){.empty_dtypes = ol_dtype_bit(value->dtype)};
  return (ol_contents){ol_dtype_bit(value->dtype)};
}

static inline void ol_contents_add(ol_contents *self, ol_contents other) {
  self->dtypes |= other.dtypes;
  self->has_missing |= other.has_missing;
  self->has_large_integer |= other.has_large_integer;
  self->empty_dtypes |= other.empty_dtypes;
}

// Refuses complex values for a real dtype, and a fill that the dtype can't hold.
OL_CHECKED ol_status ol_choose_rules(const ol_target *target, ol_contents contents,
                                     ol_rules *rules);

// The error for what the conversions under these rules have found, or OL_OK.
OL_CHECKED ol_status ol_rules_verdict(const ol_rules *rules);

static inline void ol_rules_forget_findings(ol_rules *rules) {
  rules->missing = rules->misfits = 0;
}

// Stores a fill or a pad, which `name` says. An integer or a bool must hold it exactly.
OL_CHECKED ol_status ol_store_exactly(const char *name, const ol_number *number, ol_dtype dtype,
                                      ol_item *item);
