// Loops that need a whole row for each result, which are built for each instruction set.
#pragma once

#include "imperative/engine/isa.h"
#include "imperative/engine/iterator.h"

// One row of each operand, with `length` adjacent elements, which is at least 1.
typedef void ol_row_loop(char *const *rows, int64_t length, const void *parameters);

// The same for `count` rows that lie side by side. An operand's elements are `steps` apart.
// It has one output and one input, which may be the same memory.
typedef void ol_interleaved_loop(char *const *rows, const int64_t *steps, int64_t length,
                                 int64_t count);

// Such a loop adds terms in blocks and then the blocks, which is accurate up to this length.
enum {
  OL_INTERLEAVED_BLOCK = 128,
  OL_LONGEST_INTERLEAVED = OL_INTERLEAVED_BLOCK * OL_INTERLEAVED_BLOCK
};

typedef struct ol_normalisation {
  const void *weight, *bias; // adjacent elements of the loop's dtype, or NULL
  double epsilon;
} ol_normalisation;

// By each loop, its operands.
typedef enum ol_row_kind {
  OL_ROW_SOFTMAX,              // y, x
  OL_ROW_LOG_SOFTMAX,          // y, x
  OL_ROW_SOFTMAX_GRADIENT,     // dx, y, dy
  OL_ROW_LOG_SOFTMAX_GRADIENT, // dx, y, dy
  OL_ROW_LAYER_NORM,           // y, x; with an ol_normalisation
  OL_ROW_LAYER_NORM_GRADIENT,  // dx, x, dy; likewise
  OL_ROW_LAYER_NORM_TERMS,     // the terms of the weight's gradient, x, dy; likewise
  OL_ROW_LOSS,                 // logits, then a float64 loss and an int64 label; -1 skips the row
  OL_ROW_LOSS_AND_GRADIENT,    // the gradient times a double parameter, and those three
  OL_ROW_KIND_COUNT,
} ol_row_kind;

typedef struct ol_row_loops {
  ol_row_loop *single;
  ol_interleaved_loop *interleaved; // may be NULL
} ol_row_loops;

typedef struct ol_rows {
  const ol_row_loops *floats, *doubles; // by kind
} ol_rows;

OL_DECLARE_LEVELS(const ol_rows, ol_rows);
