#include "imperative/engine/loops/moves.h"
#include "imperative/engine/loops/vector.h"

#ifdef OL_HAVE_VECTOR_ZIP
// Transposes the square that the same lane of `count` vectors forms, in every lane at once.
OL_INLINE void transpose_lanes(ol_vector *vectors, int64_t count, int64_t size) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < count; round *= 2) {
    ol_vector zipped[OL_LANE_BYTES];
#pragma GCC unroll 8
    for (int64_t i = 0; i < count / 2; i++) {
      zipped[2 * i] = ol_vector_zip(vectors[i], vectors[i + count / 2], false, size);
      zipped[2 * i + 1] = ol_vector_zip(vectors[i], vectors[i + count / 2], true, size);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < count; i++) vectors[i] = zipped[i];
  }
}

// The columns that fill one vector, down all rows.
OL_INLINE void transpose_strip(ol_tile tile, int64_t column, int64_t size) {
  const int64_t count = OL_LANE_BYTES / size;
  for (int64_t row = 0; row < tile.rows; row++) {
    const char *from = tile.from + tile.from_rows[row];
    ol_vector vectors[OL_LANE_BYTES];
#pragma GCC unroll 16
    for (int64_t i = 0; i < count; i++)
      vectors[i] = ol_vector_load_lanes(from, tile.from_columns + column + i, count);
    transpose_lanes(vectors, count, size);
#pragma GCC unroll 16
    for (int64_t i = 0; i < count; i++) {
      const int64_t offset = tile.to_rows[row * count + i];
      if (offset != OL_UNUSED_ROW) ol_vector_store(tile.to + column * size + offset, vectors[i]);
    }
  }
}

OL_INLINE void transpose(const ol_tile *tile, int64_t size) {
  const int64_t width = OL_VECTOR_BYTES / size, last = tile->columns - width;
  // The last strip steps back over the one before it, so that it ends with the tile.
  for (int64_t column = 0; column < tile->columns; column += width)
    transpose_strip(*tile, column < last ? column : last, size);
}

static void transpose_1(const ol_tile *tile) { transpose(tile, 1); }
static void transpose_2(const ol_tile *tile) { transpose(tile, 2); }
static void transpose_4(const ol_tile *tile) { transpose(tile, 4); }
static void transpose_8(const ol_tile *tile) { transpose(tile, 8); }
static void transpose_16(const ol_tile *tile) { transpose(tile, 16); }
#endif

#ifdef OL_HAVE_VECTOR_SHUFFLE
OL_INLINE ol_vector apply(const ol_shuffle_mask *mask, ol_vector so_far, const char *from) {
  return ol_vector_shuffle(so_far, ol_vector_load(from + mask->offset), mask->words,
                           ol_vector_load(mask->bytes));
}

// With a constant count, the masks stay in registers.
OL_INLINE void shuffle_one_vector(ol_shuffle shuffle, int count, char *restrict to,
                                  const char *restrict from, int64_t repeats) {
  for (int64_t repeat = 0; repeat < repeats; repeat++) {
    ol_vector vector = {0};
#pragma GCC unroll 6
    for (int i = 0; i < count; i++)
      vector = apply(&shuffle.masks[i], vector, from + repeat * shuffle.from_step);
    ol_vector_store(to + repeat * shuffle.to_step, vector);
  }
}

static void shuffle_any(ol_shuffle shuffle, char *to, const char *from, int64_t repeats) {
  for (int64_t repeat = 0; repeat < repeats; repeat++) {
    char *next = to + repeat * shuffle.to_step;
    ol_vector vector = {0};
    for (const ol_shuffle_mask *mask = shuffle.masks; mask < shuffle.masks + shuffle.mask_count;
         mask++) {
      vector = apply(mask, vector, from + repeat * shuffle.from_step);
      if (!mask->ends_vector) continue;
      ol_vector_store(next, vector);
      next += OL_VECTOR_BYTES;
      vector = (ol_vector){0};
    }
  }
}

static void run_shuffle(const ol_shuffle *shuffle, char *restrict to, const char *restrict from,
                        int64_t repeats) {
  switch (shuffle->to_step <= OL_VECTOR_BYTES ? shuffle->mask_count : 0) {
  case 1:
    shuffle_one_vector(*shuffle, 1, to, from, repeats);
    break;
  case 2:
    shuffle_one_vector(*shuffle, 2, to, from, repeats);
    break;
  case 3:
    shuffle_one_vector(*shuffle, 3, to, from, repeats);
    break;
  case 4:
    shuffle_one_vector(*shuffle, 4, to, from, repeats);
    break;
  case 6:
    shuffle_one_vector(*shuffle, 6, to, from, repeats);
    break;
  default:
    shuffle_any(*shuffle, to, from, repeats);
  }
}
#endif

const ol_shuffles OL_AT_LEVEL(ol_shuffles) = {
    .vector_bytes = OL_VECTOR_BYTES,
#if OL_VECTOR_BYTES == 64
    .narrower = &ol_shuffles_avx2,
#elif OL_VECTOR_BYTES == 32
    .narrower = &ol_shuffles_baseline,
#endif
#ifdef OL_HAVE_VECTOR_ZIP
    .transpose = {transpose_1, transpose_2, transpose_4, transpose_8, transpose_16},
#endif
#ifdef OL_HAVE_VECTOR_SHUFFLE
    .shuffle = run_shuffle,
#endif
};
