#include "imperative/engine/columns_decode.h"

#include "imperative/engine/floats.h"
#include "imperative/engine/scratch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bitmaps are read a word at a time");

static inline bool bit_at(const void *bits, int64_t index) {
  return ((const uint8_t *)bits)[index >> 3] >> (index & 7) & 1;
}

static inline uint64_t low_bits(int64_t count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

// The next 64 bits, or all that are `left`. Reads no byte that has none of them.
static inline uint64_t load_bits(const void *bits, int64_t index, int64_t left) {
  const uint8_t *bytes = (const uint8_t *)bits + (index >> 3);
  const int shift = (int)(index & 7);
  uint64_t word = 0;
  if (left >= 64)
    memcpy(&word, bytes, sizeof word);
  else
    memcpy(&word, bytes, (size_t)OL_MIN(8, (shift + left + 7) / 8));
  word >>= shift;
  if (shift && shift + left > 64) word |= (uint64_t)bytes[8] << (64 - shift);
  return word & low_bits(left);
}

static const char *address_of(const ol_buffer *items, int64_t index) {
  return items->data + (items->offset + index) * items->stride;
}

static int64_t run_end(const ol_column_block *block, const ol_converter *converter, int64_t run) {
  int64_t end = INT64_MAX; // beyond the last run, whose code then counts as bad
  if (run < block->chunk->dictionary_length)
    ol_convert_run(converter, (char *)&end, sizeof end, address_of(&block->chunk->items, run),
                   converter->from_size, 1);
  return end;
}

// An element's code is the number of its run.
static void find_runs(ol_column_block *block, const ol_converter *converter) {
  const int64_t position = block->chunk->first_position + block->first;
  int64_t run = 0;
  for (int64_t count = block->chunk->dictionary_length; count > 1; count -= count / 2)
    if (run_end(block, converter, run + count / 2 - 1) <= position) run += count / 2;
  for (int64_t i = 0; i < block->count; run++)
    for (int64_t end = run_end(block, converter, run); i < block->count && position + i < end;)
      block->codes[i++] = run;
}

// A missing element gets code 0, so that it can be looked up like the others.
static void read_codes(ol_column_block *block) {
  const ol_chunk *chunk = block->chunk;
  const ol_buffer *dictionary = &chunk->dictionary;
  int64_t *codes = block->codes;
  ol_converter converter;
  ol_converter_init(&converter, OL_INT64, block->column->code_dtype, false);
  if (block->column->has_run_ends)
    find_runs(block, &converter);
  else
    ol_convert_run(&converter, (char *)codes, sizeof *codes,
                   address_of(&chunk->items, block->first), chunk->items.stride, block->count);
  const uint64_t length = (uint64_t)chunk->dictionary_length;
  for (int64_t i = 0, count = block->count; i < count; i++) {
    const bool is_inside = (uint64_t)codes[i] < length;
    if (OL_LIKELY(is_inside && (!dictionary->validity ||
                                bit_at(dictionary->validity, dictionary->offset + codes[i]))))
      continue;
    block->bad_codes += !is_inside && !bit_at(block->missing.words, i) &&
                        !(codes[i] == -1 && block->column->minus_one_is_missing);
    block->missing.words[i / 64] |= UINT64_C(1) << i % 64;
    codes[i] = 0;
  }
}

bool ol_find_missing(ol_column_block *block) {
  const ol_chunk *chunk = block->chunk;
  const ol_buffer *items = &chunk->items;
  for (int64_t i = 0; (chunk->is_null || items->validity) && i < block->count; i += 64) {
    const int64_t left = block->count - i;
    const uint64_t valid =
        chunk->is_null ? 0 : load_bits(items->validity, items->offset + block->first + i, left);
    block->missing.words[i / 64] |= ~valid & low_bits(left);
  }
  if (chunk->is_null) return true;
  if (chunk->mask)
    ol_mark_masked(&block->missing, chunk->mask + block->first * chunk->mask_stride,
                   chunk->mask_stride, block->count);
  const bool has_codes = block->column->code_dtype != OL_DTYPE_ANY;
  if (has_codes) read_codes(block);
  return items->validity || chunk->mask || has_codes;
}

// A set bit becomes some byte other than 0, which every conversion from bool takes as true.
static void unpack_bits(char *to, const ol_buffer *items, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; i += 64) {
    uint64_t word = load_bits(items->data, items->offset + first + i, count - i);
    for (int part = 0; part < 64; part += 8, word >>= 8) {
      const uint64_t bytes = (word & 0xff) * 0x0101010101010101 & 0x8040201008040201;
      memcpy(to + i + part, &bytes, sizeof bytes);
    }
  }
}

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

// bits * 2^exponent, which has 11 bits more than a double. On macOS, a long double has none more.
typedef struct {
  uint64_t bits;
  int exponent;
} wide_float;

// Keeps the highest 64 of the `bits`, which aren't all 0.
static inline wide_float to_wide_float(uint128 bits, int exponent) {
  const uint64_t high = (uint64_t)(bits >> 64);
  const int zeros = high ? __builtin_clzll(high) : 64 + __builtin_clzll((uint64_t)bits);
  return (wide_float){(uint64_t)(bits << zeros >> 64), exponent + 64 - zeros};
}

static wide_float power_of_ten(int n) {
  uint128 bits = 1;
  int exponent = 0;
  for (; n > 0; n--, bits *= 10)
    if (bits >> 124) bits >>= 4, exponent += 4;
  for (; n < 0; n++, bits /= 10)
    while (!(bits >> 124)) bits <<= 4, exponent -= 4;
  return to_wide_float(bits, exponent);
}

// Whether a two's complement integer has at most 128 bits, and so gives `value`.
static inline bool read_integer(const char *from, int64_t size, int128 *value) {
  *value = from[OL_MIN(size, 16) - 1] & 0x80 ? -1 : 0;
  if (size >= 16)
    memcpy(value, from, 16);
  else
    memcpy(value, from, (size_t)size);
  for (int64_t at = 16; at < size; at++)
    if ((int8_t)from[at] != (*value < 0 ? -1 : 0)) return false;
  return true;
}

static __attribute__((noinline)) double multiply_integer(const char *from, int64_t size,
                                                         wide_float unit) {
  int128 value = 0;
  int dropped = 0; // low bytes, which are far too small to show
  while (OL_UNLIKELY(!read_integer(from + dropped, size - dropped, &value))) dropped += 4;
  if (!value) return 0;
  const int128 sign = value >> 127;
  const wide_float magnitude = to_wide_float((uint128)(value ^ sign) - (uint128)sign, dropped * 8);
  const double product =
      (double)((int64_t)((uint128)magnitude.bits * unit.bits >> 65) * (int64_t)(sign | 1));
  const int exponent = magnitude.exponent + unit.exponent + 65;
  if (OL_UNLIKELY(abs(exponent) > 1022)) return ldexp(product, exponent);
  return product * ol_double_from_bits((uint64_t)(exponent + 1023) << 52);
}

// Up to 15 digits and a scale of 22, both sides of the division are exact, so it rounds correctly.
static double decimal_to_float(const char *from, int64_t size, double divisor, wide_float unit) {
  int128 value = 0;
  if (read_integer(from, size, &value) && value >> 53 == value >> 127 && divisor > 0)
    return (double)(int64_t)value / divisor;
  return multiply_integer(from, size, unit);
}

// Long division of a two's complement integer. Returns whether it left no remainder.
static bool divide_by_ten(uint64_t *words, int count) {
  uint128 rest = (int64_t)words[count - 1] < 0 ? 9 : 0; // that of the sign's endless ones
  for (int i = count - 1; i >= 0; i--) {
    rest = rest << 64 | words[i];
    words[i] = (uint64_t)(rest / 10);
    rest %= 10;
  }
  return !rest;
}

// Drops the zeros of a 256-bit decimal's fraction until 128 bits hold it, if they ever do.
static OL_COLD bool read_wide_decimal(const char *from, int *scale, int128 *value) {
  uint64_t words[4];
  memcpy(words, from, sizeof words);
  while ((*scale)-- > 0 && divide_by_ten(words, OL_COUNT_OF(words)))
    if (read_integer((const char *)words, sizeof words, value)) return true;
  return false;
}

// Returns false unless the decimal is whole, and `dtype`, int64 or uint64, holds it.
static bool decimal_to_integer(const char *from, int64_t size, int scale, ol_dtype dtype,
                               int64_t *integer) {
  int128 value = 0;
  if (!read_integer(from, size, &value) && !read_wide_decimal(from, &scale, &value))
    return *integer = 0, false;
  bool is_whole = true;
  for (; scale > 0 && is_whole && value; scale--, value /= 10) is_whole = value % 10 == 0;
  const int128 least = dtype == OL_UINT64 ? 0 : INT64_MIN, most = least + UINT64_MAX;
  for (; scale < 0 && least <= value && value <= most; scale++) value *= 10;
  *integer = (int64_t)value;
  return is_whole && least <= value && value <= most;
}

static void decode_decimals(ol_column_block *block, char *to, const ol_buffer *items,
                            const int64_t *codes) {
  const int scale = block->column->scale;
  const ol_dtype dtype = block->column->dtype;
  const wide_float unit = power_of_ten(-scale);
  double divisor = scale >= 0 && scale <= 22 ? 1 : 0; // 0 if no double is exactly 10^scale
  for (int i = 0; i < scale; i++) divisor *= 10;
  for (int64_t i = 0; i < block->count; i++) {
    const char *from = address_of(items, codes ? codes[i] : block->first + i);
    if (dtype == OL_FLOAT64)
      ((double *)to)[i] = decimal_to_float(from, items->stride, divisor, unit);
    else if (!decimal_to_integer(from, items->stride, scale, dtype, (int64_t *)to + i))
      block->bad_decimals += !bit_at(block->missing.words, i);
  }
}

// Turns the codes into offsets.
static void look_up(char *to, int64_t size, const ol_buffer *dictionary, int64_t *codes,
                    int64_t count) {
  for (int64_t i = 0, stride = dictionary->stride; i < count; i++) codes[i] *= stride;
  OL_PICK_LEVEL(ol_moves)->gather[ol_size_class(size)](to, address_of(dictionary, 0), codes, count);
}

const char *ol_decode_block(ol_column_block *block, char *room, int64_t *stride) {
  const ol_column *column = block->column;
  const ol_chunk *chunk = block->chunk;
  int64_t *codes = column->code_dtype == OL_DTYPE_ANY ? NULL : block->codes;
  if (chunk->is_null || column->dtype == OL_DTYPE_ANY || (codes && !chunk->dictionary_length))
    return NULL;
  const ol_buffer *values = codes ? &chunk->dictionary : &chunk->items;
  *stride = ol_dtypes[column->dtype].size;
  if (column->encoding == OL_ENCODING_DECIMAL) {
    decode_decimals(block, room, values, codes);
  } else if (column->encoding == OL_ENCODING_BITS) {
    if (!codes) unpack_bits(room, values, block->first, block->count);
    for (int64_t i = 0; codes && i < block->count; i++)
      room[i] = (char)bit_at(values->data, values->offset + codes[i]);
  } else if (codes) {
    look_up(room, *stride, values, codes, block->count);
  } else {
    *stride = values->stride;
    return address_of(values, block->first);
  }
  return room;
}

bool ol_column_has_missing(const ol_columns *source, const ol_column *column) {
  OL_SCRATCH(int64_t, codes, OL_CHECK_BLOCK);
  for (int64_t i = 0; i < column->chunk_count; i++) {
    const ol_chunk *chunk = &source->chunks[column->first_chunk + i];
    const bool may_have = chunk->is_null || chunk->items.validity || chunk->mask ||
                          chunk->dictionary.validity || column->minus_one_is_missing;
    for (int64_t first = 0; may_have && first < chunk->length; first += OL_CHECK_BLOCK) {
      ol_column_block block = {column, chunk, first, OL_MIN(OL_CHECK_BLOCK, chunk->length - first),
                               codes};
      if (ol_find_missing(&block) && ol_set_size(&block.missing, block.count)) return true;
    }
  }
  return false;
}
