// The patterns that the debug allocator writes around blocks, and into freed ones.
#pragma once

#include "memory/allocators/poison.h"

#include <stdint.h>
#include <string.h>

// Two bytes that repeat.
typedef struct ol_pattern {
  unsigned char bytes[2];
} ol_pattern;

// A stray write must change the pattern. So it differs between blocks, or a loop that copies one
// element too many would write it back. And it reads as a negative number of ordinary size in every
// float type, which `x += 1`, `abs(x)` and `tanh(x)` all change.
static inline ol_pattern ol_pattern_of(uint64_t sequence) {
  return (ol_pattern){{(unsigned char)(0x81 + sequence % 126), 0xBF}};
}

// For the red zone before a block. A stray byte lands on the second of the pair there, so that one
// differs between blocks too. The floats stay negative, and small enough to notice an addition.
static inline ol_pattern ol_front_pattern_of(uint64_t sequence) {
  return (ol_pattern){{ol_pattern_of(sequence).bytes[0], (unsigned char)(0xB1 + sequence % 17)}};
}

// Leaves the bytes poisoned, as does the next.
static inline void ol_pattern_fill(ol_pattern pattern, char *data, size_t size) {
  for (size_t i = 0; i < size / 2; i++) memcpy(data + 2 * i, pattern.bytes, 2);
  if (size % 2) data[size - 1] = (char)pattern.bytes[0];
  ol_poison(data, size);
}

static inline bool ol_pattern_is_intact(ol_pattern pattern, const char *data, size_t size) {
  ol_unpoison(data, size, true);
  const size_t head = size < 2 ? size : 2;
  const bool is_intact =
      memcmp(data, pattern.bytes, head) == 0 && memcmp(data, data + head, size - head) == 0;
  ol_poison(data, size);
  return is_intact;
}
