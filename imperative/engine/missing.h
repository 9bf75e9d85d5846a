// Conversion of elements of which some may be missing. Any thread may call; nothing here passes
// the gate. Sources are host memory, and may be unaligned or byte-swapped.
#pragma once

#include "imperative/engine/converter.h"
#include "imperative/engine/loops/missing.h"
#include "imperative/tensor/shape.h"

// A NaN has no integer, and is how the gaps of a CSV file arrive. `to` may be OL_DTYPE_ANY.
static inline bool ol_nan_is_missing(ol_dtype to, ol_dtype from) {
  return to != OL_DTYPE_ANY && ol_is_integer(to) && ol_dtypes[from].kind == OL_KIND_FLOAT;
}

int64_t ol_count_nans(const ol_strided *elements);

// The integers that float64 would round; 0 for any other dtype.
int64_t ol_count_inexact(const ol_strided *elements);

// Converts `from` into `to`, which has its shape and doesn't overlap it, and returns how many
// elements are missing: those that `mask` (bool, or NULL) marks, and NaNs if ol_nan_is_missing.
// They get `fill`, an element of `to`'s dtype, or any value if that is NULL.
int64_t ol_copy_filling(const ol_strided *to, const ol_strided *from, const ol_strided *mask,
                        const void *fill);

// The errors for missing elements with no fill, and for integers that float64 would round.
OL_CHECKED ol_status ol_refuse_missing(int64_t count, ol_dtype to);
OL_CHECKED ol_status ol_refuse_inexact(int64_t count);

// What stands in for missing elements, as the caller gave it.
typedef struct ol_fill {
  ol_dtype dtype;
  const void *value; // NULL for none
} ol_fill;

// The result's dtype when none is asked for and some elements of `own` are missing.
ol_dtype ol_dtype_with_missing(ol_dtype own, ol_fill fill);

// Stores the fill as one element of `dtype`. Fails if an integer or a bool can't hold it exactly.
OL_CHECKED ol_status ol_convert_fill(ol_fill fill, ol_dtype dtype, void *item);

// The rest is for code that goes through its elements block by block.
enum { OL_MISSING_BLOCK = 1024 };

typedef struct ol_block_set {
  uint64_t words[OL_MISSING_BLOCK / 64];
} ol_block_set;

// A test of single elements. A plain value that owns nothing.
typedef struct ol_element_test {
  ol_mark_loop *mark;     // NULL if no element can pass
  ol_converter converter; // to what `mark` reads
} ol_element_test;

ol_element_test ol_mask_test(void);
ol_element_test ol_nan_test(ol_dtype dtype, bool swapped);
ol_element_test ol_inexact_test(ol_dtype dtype, bool swapped);

// Adds the elements that pass to `set`. `count` is at most OL_MISSING_BLOCK. Returns false
// only if none does.
bool ol_mark_elements(const ol_element_test *test, const char *from, int64_t stride, int64_t count,
                      ol_block_set *set);

// How many of any number of elements pass.
int64_t ol_count_in_run(const ol_element_test *test, const char *from, int64_t stride,
                        int64_t count);

// Stores `item`, unless it is NULL, over the elements in `set`. Returns how many there are.
static inline int64_t ol_fill_set(char *to, int64_t stride, int64_t size, const ol_block_set *set,
                                  int64_t count, const void *item) {
  return OL_PICK_LEVEL(ol_missing_loops)
      ->fill[ol_size_class(size)](to, stride, set->words, count, item);
}

static inline int64_t ol_set_size(const ol_block_set *set, int64_t count) {
  return ol_fill_set(NULL, 0, 1, set, count, NULL);
}
