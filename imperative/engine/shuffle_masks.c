#include "imperative/engine/shuffle_masks.h"

#include <string.h>

enum { WORD_BYTES = 4, WORDS_PER_LANE = OL_LANE_BYTES / WORD_BYTES, NOTHING = 0x80 };

// Only AVX2 has several lanes and no way to index bytes across them.
static bool routes_words(int vector_bytes) { return vector_bytes == 2 * OL_LANE_BYTES; }

static int64_t lowest_source(const int64_t *sources, uint64_t wanted) {
  int64_t lowest = INT64_MAX;
  for (; wanted; wanted &= wanted - 1) {
    const int64_t source = sources[__builtin_ctzll(wanted)];
    if (source < lowest) lowest = source;
  }
  return lowest;
}

// The index that reaches byte `place` of the load from output byte `byte`, or NOTHING. Where
// indices reach only within a lane, that has room for four of the load's words, of which `used` are
// taken.
static uint32_t route_through_words(ol_shuffle_mask *mask, int *used, int byte, uint32_t place) {
  const int lane = byte / OL_LANE_BYTES;
  uint32_t *words = &mask->words[(size_t)lane * WORDS_PER_LANE];
  int slot = 0;
  while (slot < used[lane] && words[slot] != place / WORD_BYTES) slot++;
  if (slot == WORDS_PER_LANE) return NOTHING;
  if (slot == used[lane]) words[used[lane]++] = place / WORD_BYTES;
  return (uint32_t)slot * WORD_BYTES + place % WORD_BYTES;
}

// Serves as many of the `wanted` output pieces as one load can, and returns the others.
static uint64_t plan_mask(ol_shuffle_mask *mask, const int64_t *sources, uint64_t wanted,
                          int piece_bytes, int vector_bytes) {
  *mask = (ol_shuffle_mask){.offset = lowest_source(sources, wanted)};
  memset(mask->bytes, NOTHING, sizeof mask->bytes);
  int used[OL_WIDEST_VECTOR / OL_LANE_BYTES] = {0};
  for (uint64_t left = wanted; left; left &= left - 1) {
    const int piece = __builtin_ctzll(left);
    if (sources[piece] - mask->offset > vector_bytes - piece_bytes) continue;
    uint32_t index = (uint32_t)(sources[piece] - mask->offset);
    if (routes_words(vector_bytes)) index = route_through_words(mask, used, piece, index);
    if (index == NOTHING) continue;
    for (int byte = 0; byte < piece_bytes; byte++)
      mask->bytes[piece * piece_bytes + byte] = (uint8_t)(index + (uint32_t)byte);
    wanted &= ~(UINT64_C(1) << piece);
  }
  mask->ends_vector = wanted == 0;
  return wanted;
}

int64_t ol_plan_shuffle_masks(const int64_t *offsets, int64_t count, int64_t size, int vector_bytes,
                              ol_shuffle_mask *masks, int64_t limit) {
  // Whole elements are quicker to plan than bytes, where nothing can split them.
  const int shift = ol_size_class(size), piece_bytes = routes_words(vector_bytes) ? 1 : (int)size;
  const int64_t vectors = (count * size + vector_bytes - 1) / vector_bytes;
  int64_t planned = 0;
  for (int64_t vector = 0; vector < vectors; vector++) {
    int64_t sources[OL_WIDEST_VECTOR];
    uint64_t wanted = 0;
    for (int64_t piece = 0, byte = vector * vector_bytes;
         byte < count * size && piece * piece_bytes < vector_bytes; piece++, byte += piece_bytes) {
      sources[piece] = offsets[byte >> shift] + (byte & (size - 1));
      wanted |= UINT64_C(1) << piece;
    }
    while (wanted) {
      // The other vectors will need about as many as the first, so give up early.
      if (planned == limit || (vector == 0 && (planned + 1) * (vectors - 1) > limit)) return 0;
      wanted = plan_mask(&masks[planned++], sources, wanted, piece_bytes, vector_bytes);
    }
  }
  return planned;
}
