// A first-fit heap in a buffer, with no lock. It merges free chunks as it searches.
#include "tests/c/conformance/mutants.h"

#include <string.h>

typedef struct chunk {
  uint32_t size, is_free; // the size includes this header, and is 0 in the last chunk
} chunk;

static chunk *after(chunk *part) { return (chunk *)((char *)part + part->size); }

static void *init(void *buffer, size_t size) {
  chunk *first = buffer;
  *first = (chunk){(uint32_t)size - (mutant == LAST_HEADER_IS_OUTSIDE ? 0 : 8), true};
  *after(first) = (chunk){0, false};
  return first;
}

static void absorb_free_chunks(chunk *part) {
  while (after(part)->is_free) part->size += after(part)->size;
}

static void shorten(chunk *part, uint32_t size) {
  const uint32_t rest = part->size - size;
  part->size = size;
  if (rest) *after(part) = (chunk){rest, true};
}

static uint32_t size_for(size_t size) {
  if (size > INT32_MAX && mutant != REQUEST_IS_CUT_TO_32_BITS) return UINT32_MAX;
  return ((uint32_t)size + 16) / 8 * 8;
}

static void *allocate(void *heap, size_t size) {
  for (chunk *part = heap; part->size; part = after(part)) {
    if (part->is_free) absorb_free_chunks(part);
    if (!part->is_free || part->size < size_for(size)) continue;
    part->is_free = false;
    shorten(part, size_for(size));
    return part + 1;
  }
  return NULL;
}

static void free_chunk(void *heap, void *data) {
  (void)heap;
  chunk *part = (chunk *)data - 1;
  part->is_free = mutant != FREE_IGNORES_ONE_SIZE || part->size != size_for(64);
}

static void *reallocate(void *heap, void *data, size_t size) {
  chunk *part = (chunk *)data - 1;
  const uint32_t old = part->size;
  absorb_free_chunks(part);
  const bool fits = part->size >= size_for(size);
  shorten(part, fits ? size_for(size) : old);
  if (fits) return data;
  void *moved = allocate(heap, size);
  if (moved) memcpy(moved, data, old - (mutant == REALLOC_DROPS_A_WORD ? 16 : 8));
  if (moved || (mutant == FULL_HEAP_LOSES_THE_BLOCK && size < 1024)) free_chunk(heap, data);
  return moved;
}

const ol_subject buffer_heap = {.name = "buffer heap",
                                .heap = {init, allocate, free_chunk, reallocate}};
