// Columns as one tensor, which shares their memory if it can.
// A producer's code describes its columns here, and keeps their memory alive meanwhile.
#pragma once

#include "imperative/copy/rules.h"
#include "imperative/engine/columns.h"
#include "imperative/tensor/tensor.h"

#include <onloan/requirements.h>

typedef struct ol_table {
  ol_columns source;
  int64_t chunk_count, chunk_capacity;
  int ndim;
  int64_t shape[OL_MAX_RANK]; // rows by columns; or any shape, for a single column
  int64_t failed_column;      // that an error is about, or -1
} ol_table;

typedef struct ol_table_request {
  ol_target target;
  ol_place place; // a host place, for a copy
  ol_copy_rule copy;
  bool shares_columns;  // if there is one, or they follow each other in memory
  ol_contents contents; // set to what the columns hold
} ol_table_request;

// Gives `count` columns with no dtype and no chunks. Destroy the table afterwards, even on failure.
OL_CHECKED ol_status ol_table_init(ol_table *table, int64_t count);
void ol_table_destroy(ol_table *table);

// Appends to a column, whose chunks must all be added in one go. Ignores `start`, and empty chunks.
OL_CHECKED ol_status ol_table_add_chunk(ol_table *table, ol_column *column, const ol_chunk *chunk);

// Gives a new tensor in C order. If the columns can be shared, leaves `result` alone and describes
// them in `view` instead, with room for the strides in `strides`; the view may have another dtype
// than is wanted. With OL_COPY_NEVER, the error's message is only the reason.
OL_CHECKED ol_status ol_table_convert(ol_table *table, ol_table_request *request,
                                      ol_tensor **result, ol_strided *view, int64_t *strides);

// The first element of a chunk of the table's one column, if the chunk can be shared; else NULL.
const char *ol_table_chunk_data(const ol_table *table, int64_t index);

static inline ol_status ol_refuse_column_of_lists(void) {
  return ol_fail(OL_ERROR_TYPE, "type list can't be one column of a result; drop it, or convert it "
                                "alone and concat the results");
}

// Puts the column's name, unless it is NULL or empty, before the last error's message.
ol_status ol_name_column(ol_status status, const char *name);
