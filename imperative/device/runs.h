// Transfers that are made of a device's copies of bytes. Complete on return.
#pragma once

#include "imperative/engine/iterator.h"

// One side of a transfer.
typedef struct ol_placed {
  ol_place place;
  const ol_strided *elements;
} ol_placed;

// A copy of adjacent bytes.
typedef struct ol_byte_run {
  char *to, *from;
  size_t size;
} ol_byte_run;

// The bytes that are adjacent in both operands. If they make up the innermost axis, it is taken
// out.
int64_t ol_take_run(ol_iterator *iterator, int64_t itemsize);

// Whether the copy is one such run, as it is between equal layouts without gaps.
bool ol_find_byte_run(const ol_strided *destination, const ol_strided *source, ol_byte_run *run);

// For sides of one dtype and byte order that the device's `copy` takes.
OL_CHECKED ol_status ol_copy_runs(ol_placed to, ol_placed from);

// Between a device and any host elements, by way of a buffer that the copy engine converts.
OL_CHECKED ol_status ol_copy_buffered(ol_placed to, ol_placed from);
