// For rows too short to transpose. Given a constant number of columns, compilers use shuffles.
#include "imperative/engine/loops/columns.h"

#include "memory/util/compiler.h"

typedef uint64_t pair __attribute__((vector_size(16)));

#define INTERLEAVE(type)                                                                           \
  OL_INLINE void type##_rows(char *restrict to, int64_t to_pitch, const char *restrict from,       \
                             int64_t from_pitch, int64_t columns, int64_t rows) {                  \
    typedef type item __attribute__((aligned(1), may_alias));                                      \
    for (int64_t row = 0; row < rows; row++)                                                       \
      for (int64_t column = 0; column < columns; column++)                                         \
        ((item *)(to + row * to_pitch))[column] =                                                  \
            ((const item *)(from + column * from_pitch))[row];                                     \
  }                                                                                                \
  static void interleave_##type(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,  \
                                int64_t columns, int64_t rows) {                                   \
    const int64_t size = sizeof(type), dense_columns = to_pitch == columns * size ? columns : 0;   \
    if (dense_columns == 2)                                                                        \
      type##_rows(to, 2 * size, from, from_pitch, 2, rows);                                        \
    else if (dense_columns == 3)                                                                   \
      type##_rows(to, 3 * size, from, from_pitch, 3, rows);                                        \
    else if (dense_columns == 4)                                                                   \
      type##_rows(to, 4 * size, from, from_pitch, 4, rows);                                        \
    else                                                                                           \
      for (int64_t column = 0; column < columns; column++)                                         \
        type##_rows(to + column * size, to_pitch, from + column * from_pitch, 0, 1, rows);         \
  }
INTERLEAVE(uint8_t)
INTERLEAVE(uint16_t)
INTERLEAVE(uint32_t)
INTERLEAVE(uint64_t)
INTERLEAVE(pair)

const ol_column_loops OL_AT_LEVEL(ol_column_loops) = {{interleave_uint8_t, interleave_uint16_t,
                                                       interleave_uint32_t, interleave_uint64_t,
                                                       interleave_pair}};
