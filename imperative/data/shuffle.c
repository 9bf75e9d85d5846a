// A shuffle that is computed, not stored: a Feistel network on the cells of a rectangle that holds
// `size` of them. It is a permutation of the cells, so applying it again to one beyond `size` leads
// back inside.
#include <onloan/batch.h>

#include <inttypes.h>
#include <math.h>

enum { ROUNDS = 6, SHORTEST_SIDE = 8 }; // with shorter sides, some orders would be likelier

// SplitMix64's finaliser.
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
  return bits ^ bits >> 31;
}

// `value` plus a hash of `other`, modulo `side`.
static inline uint64_t shift(uint64_t value, uint64_t other, uint64_t key, uint64_t side) {
  const uint64_t spread = (other + key) * UINT64_C(0xBF58476D1CE4E5B9);
  value += ((spread ^ spread >> 32) * UINT64_C(0x94D049BB133111EB) >> 32) * side >> 32;
  return value < side ? value : value - side;
}

ol_status ol_shuffle_indices(int64_t size, uint64_t seed, uint64_t epoch, int64_t count,
                             int64_t *positions) {
  if (count < 0 || (count && !positions))
    return ol_fail(OL_ERROR_VALUE, "there can't be %" PRId64 " positions at address %p", count,
                   (void *)positions);
  for (int64_t i = 0; i < count; i++)
    if (positions[i] < 0 || positions[i] >= size)
      return ol_fail(OL_ERROR_INDEX, "position %" PRId64 " is outside a shuffle of %" PRId64,
                     positions[i], size);
  const uint64_t side = (uint64_t)fmax(sqrt((double)size) + 1, SHORTEST_SIDE);
  uint64_t keys[ROUNDS], state = mix(mix(seed) + epoch);
  for (int round = 0; round < ROUNDS; round++)
    keys[round] = mix(state += UINT64_C(0x9E3779B97F4A7C15));
  for (int64_t i = 0; i < count; i++) {
    uint64_t row = (uint64_t)positions[i] / side, column = (uint64_t)positions[i] % side;
    do {
      for (int round = 0; round < ROUNDS; round += 2) {
        row = shift(row, column, keys[round], side);
        column = shift(column, row, keys[round + 1], side);
      }
    } while (row * side + column >= (uint64_t)size);
    positions[i] = (int64_t)(row * side + column);
  }
  return OL_OK;
}
