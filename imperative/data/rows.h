// The rows that a gather reads, which may lie in many tensors and have different lengths.
#pragma once

#include "imperative/copy/rules.h"
#include "imperative/tensor/tensor.h"

// Without bounds, its rows lie along the first axis of `values`. With them, row i is the part of
// that axis from `starts[i] + shift` up to `ends[i] + shift`.
typedef struct ol_row_chunk {
  const ol_tensor *values;
  const ol_tensor *starts, *ends; // vectors of int32 or int64, of one length; or NULL
  int64_t shift;
} ol_row_chunk;

// What finding a row needs of its chunk, apart so that many chunks fit in the cache.
typedef struct ol_chunk_start {
  int64_t row;
  int64_t offset; // in bytes, from the first chunk's data to where the chunk's row 0 would be
} ol_chunk_start;

// Counted, and never changed, so any thread may use it.
typedef struct ol_rows {
  _Atomic int64_t references;
  int64_t count, chunk_count;
  bool are_alike;   // the chunks differ only in their addresses and lengths
  bool are_private; // nobody else holds their allocations, so no failure or stream can mark those
  ol_contents contents;
  ol_row_chunk *chunks;
  ol_chunk_start *starts; // for each chunk, and for the end
  int bucket_shift;
  uint32_t *buckets; // the chunk of row `i << bucket_shift`
} ol_rows;

// At least one chunk, all of one rank, on host places, and all with bounds or all without. Gives
// one reference, and takes its own to the tensors.
OL_CHECKED ol_status ol_rows_create(int64_t count, const ol_row_chunk *chunks, ol_rows **rows);

static inline ol_rows *ol_rows_retain(ol_rows *rows) {
  rows->references++;
  return rows;
}

// Takes NULL.
void ol_rows_release(ol_rows *rows);

// The chunk of a row that exists. A bucket seldom spans more than two chunks, so shuffled rows
// mispredict no branch.
static inline int64_t ol_find_chunk(const ol_rows *rows, int64_t row) {
  int64_t chunk = rows->buckets[row >> rows->bucket_shift];
  chunk += rows->starts[chunk + 1].row <= row;
  while (OL_UNLIKELY(rows->starts[chunk + 1].row <= row)) chunk++;
  return chunk;
}
