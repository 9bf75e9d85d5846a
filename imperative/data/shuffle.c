// A shuffle that is computed, not stored: a Feistel network on the cells of a rectangle that holds
// `size` of them. It is a permutation of the cells, so applying it again to one beyond `size` leads
// back inside. Saved loader states rest on this order, so it must never change.
#include <onloan/batch.h>

#include "memory/util/arithmetic.h"

#include <inttypes.h>
#include <math.h>

enum {
  MOST_ROUNDS = 20,
  SHORTEST_SIDE = 8, // with shorter sides, some orders would be likelier
  BLOCK = 64,        // cells that go through each round together, as vectors
};

typedef struct network {
  int rounds;
  uint32_t side, keys[MOST_ROUNDS];
} network;

// SplitMix64's finaliser.
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
  return bits ^ bits >> 31;
}

// Each round adds a hash of one coordinate to the other, modulo the side.
static inline void permute(const network *self, int64_t count, uint32_t *rows, uint32_t *columns) {
  const uint32_t side = self->side;
  for (int round = 0; round < self->rounds; round++) {
    uint32_t *restrict values = round % 2 ? columns : rows;
    const uint32_t *restrict others = round % 2 ? rows : columns, key = self->keys[round];
    for (int64_t i = 0; i < count; i++) {
      const uint64_t spread = (uint64_t)(others[i] + key) * 0x9E3779B1U;
      const uint64_t hash = (uint64_t)(uint32_t)(spread ^ spread >> 27) * 0x85EBCA6BU;
      const uint32_t sum =
          values[i] + (uint32_t)((uint64_t)(uint32_t)(hash ^ hash >> 32) * side >> 32);
      values[i] = sum < side ? sum : sum - side;
    }
  }
}

static void shuffle_block(const network *self, int64_t size, int64_t count, int64_t *positions) {
  uint32_t rows[BLOCK], columns[BLOCK];
  for (int64_t i = 0; i < count; i++) {
    rows[i] = (uint32_t)(positions[i] / self->side);
    columns[i] = (uint32_t)(positions[i] % self->side);
  }
  permute(self, count, rows, columns);
  for (int64_t i = 0; i < count; i++)
    while ((positions[i] = (int64_t)rows[i] * self->side + columns[i]) >= size)
      permute(self, 1, &rows[i], &columns[i]);
}

ol_status ol_shuffle_indices(int64_t size, uint64_t seed, uint64_t epoch, int64_t count,
                             int64_t *positions) {
  if (count < 0 || (count && !positions))
    return ol_fail(OL_ERROR_VALUE, "there can't be %" PRId64 " positions at address %p", count,
                   (void *)positions);
  if (size > INT64_C(1) << 61)
    return ol_fail(OL_ERROR_VALUE, "%" PRId64 " indices are too many to shuffle", size);
  for (int64_t i = 0; i < count; i++)
    if (positions[i] < 0 || positions[i] >= size)
      return ol_fail(OL_ERROR_INDEX, "position %" PRId64 " is outside a shuffle of %" PRId64,
                     positions[i], size);
  network self = {.side = (uint32_t)fmax(sqrt((double)size) + 1, SHORTEST_SIDE)};
  // Two neighbours stay neighbours if their hashes agree in every other round. That adds
  // side^(2 - rounds / 2) to their chance of it, which these keep below a part in 100,000.
  self.rounds = self.side < 64 ? MOST_ROUNDS : self.side < 512 ? 10 : 8;
  uint64_t state = mix(mix(seed) + epoch);
  for (int round = 0; round < self.rounds; round++)
    self.keys[round] = (uint32_t)mix(state += UINT64_C(0x9E3779B97F4A7C15));
  for (int64_t done = 0; done < count; done += BLOCK)
    shuffle_block(&self, size, OL_MIN(BLOCK, count - done), positions + done);
  return OL_OK;
}
