// A set of address ranges, each with a sequence number, that finds overlaps in logarithmic time. It
// allocates nothing, and takes no lock.
#pragma once

#include <stdint.h>

// A set is a pointer to its root, NULL when empty. The caller fills in the first three members.
typedef struct ol_interval {
  uintptr_t start, end; // `end` is exclusive
  uint64_t sequence;
  struct ol_interval *left, *right;
  uintptr_t last_end;      // in this subtree
  uint64_t first_sequence; // likewise
} ol_interval;

void ol_intervals_add(ol_interval **set, ol_interval *interval);
void ol_intervals_remove(ol_interval **set, const ol_interval *interval);

// A member that overlaps `wanted` and has a lower number, or NULL. Of those with one start, it
// gives the one with the highest number.
ol_interval *ol_intervals_find(ol_interval *set, const ol_interval *wanted);

// A member that holds `address`, or NULL.
static inline ol_interval *ol_intervals_at(ol_interval *set, const void *address) {
  const ol_interval byte = {(uintptr_t)address, (uintptr_t)address + 1, UINT64_MAX};
  return ol_intervals_find(set, &byte);
}
