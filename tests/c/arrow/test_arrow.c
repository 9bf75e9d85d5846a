// Tensors to and from Arrow's structs, without Python.
#include "tests/support/suite.h"

#include "memory/util/compiler.h"

#include <errno.h>
#include <math.h>
#include <onloan/arrow.h>
#include <onloan/copy.h>
#include <onloan/facade.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
static const uint8_t fifth_is_null[] = {0xef, 0x01};
static const void *valid_buffers[] = {NULL, numbers}, *gap_buffers[] = {fifth_is_null, numbers};
static _Atomic int releases;

static void release_array(struct ArrowArray *array) {
  releases++;
  array->release = NULL;
}

static void release_schema(struct ArrowSchema *schema) { schema->release = NULL; }

static struct ArrowSchema type(const char *format) {
  return (struct ArrowSchema){.format = format, .name = "n", .release = release_schema};
}

// 3 to 8.
static struct ArrowArray six_numbers(const void **buffers) {
  releases = 0;
  return (struct ArrowArray){6, buffers[0] ? -1 : 0, 3, 2, 0, buffers, .release = release_array};
}

static const void *address_of(const ol_tensor *tensor) {
  ol_access access;
  ASSERT_OK(ol_tensor_acquire(tensor, OL_READ, &access));
  ol_access_release(&access);
  return access.data;
}

static ol_status import(const struct ArrowSchema *schema, struct ArrowArray *array,
                        ol_tensor **tensor) {
  return ol_tensor_from_arrow(schema, array, OL_DTYPE_ANY, NULL, OL_COPY_IF_NEEDED, tensor);
}

static void *drop(void *tensor) {
  ol_tensor_release(tensor);
  return NULL;
}

static void an_import_shares_and_racing_threads_release_it_once(void) {
  const struct ArrowSchema schema = type("i");
  struct ArrowArray array = six_numbers(valid_buffers);
  ol_tensor *tensor = NULL;
  ASSERT_OK(import(&schema, &array, &tensor));
  CU_ASSERT(!array.release && releases == 0 && address_of(tensor) == numbers + 3);
  ol_access access;
  ASSERT_FAILS(ol_tensor_acquire(tensor, OL_WRITE, &access), OL_ERROR_READONLY, "read-only");
  pthread_t threads[4];
  for (size_t i = 0; i < OL_COUNT_OF(threads); i++)
    pthread_create(&threads[i], NULL, drop, ol_tensor_retain(tensor));
  ol_tensor_release(tensor);
  for (size_t i = 0; i < OL_COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  CU_ASSERT_EQUAL(releases, 1);
}

static void a_copy_releases_the_array_at_once(void) {
  const struct ArrowSchema schema = type("i");
  struct ArrowArray array = six_numbers(gap_buffers);
  ol_tensor *tensor = NULL;
  ASSERT_OK(ol_tensor_from_arrow(&schema, &array, OL_INT8, &(int8_t){-1}, 0, &tensor));
  CU_ASSERT(releases == 1 && !memcmp(address_of(tensor), (int8_t[]){3, -1, 5, 6, 7, 8}, 6));
  ol_tensor_release(tensor);
  array = six_numbers(gap_buffers);
  ASSERT_OK(import(&schema, &array, &tensor));
  const double *widened = address_of(tensor);
  CU_ASSERT(ol_tensor_layout(tensor).dtype == OL_FLOAT64 && widened[0] == 3 && isnan(widened[1]));
  ol_tensor_release(tensor);
  array = six_numbers(valid_buffers);
  ASSERT_OK(ol_tensor_from_arrow(&schema, &array, OL_FLOAT32, NULL, 0, &tensor));
  CU_ASSERT(releases == 1 && ((const float *)address_of(tensor))[5] == 8);
  ol_tensor_release(tensor);
}

static void a_refused_array_stays_the_callers(void) {
  const struct ArrowSchema schema = type("i"), strings = type("u");
  struct ArrowArray gaps = six_numbers(gap_buffers), whole = six_numbers(valid_buffers);
  ol_tensor *tensor = NULL;
  ASSERT_FAILS(import(&strings, &whole, &tensor), OL_ERROR_TYPE, "column 'n': type string");
  ASSERT_FAILS(import(NULL, &whole, &tensor), OL_ERROR_VALUE, "NULL");
  ASSERT_FAILS(ol_tensor_from_arrow(&schema, &gaps, OL_INT32, NULL, 0, &tensor), OL_ERROR_VALUE,
               "1 missing");
  ASSERT_FAILS(ol_tensor_from_arrow(&schema, &gaps, OL_DTYPE_ANY, numbers, 0, &tensor),
               OL_ERROR_VALUE, "needs a dtype");
  ASSERT_FAILS(ol_tensor_from_arrow(&schema, &gaps, OL_FLOAT32, NULL, OL_COPY_NEVER, &tensor),
               OL_ERROR_COPY_NEEDED, "missing");
  ASSERT_FAILS(ol_tensor_from_arrow(&schema, &whole, OL_FLOAT32, NULL, OL_COPY_NEVER, &tensor),
               OL_ERROR_COPY_NEEDED, "dtype differs");
  ASSERT_OK(ol_place_set_limit(ol_cpu_place(), 1));
  ASSERT_FAILS(import(&schema, &gaps, &tensor), OL_ERROR_MEMORY, "limit");
  ASSERT_OK(ol_place_set_limit(ol_cpu_place(), OL_NO_LIMIT));
  CU_ASSERT(releases == 0 && gaps.release && whole.release && !tensor);
}

static void assert_malformed(struct ArrowSchema schema, struct ArrowArray array) {
  ol_tensor *tensor = NULL;
  ASSERT_FAILS(ol_tensor_from_arrow(&schema, &array, OL_FLOAT64, NULL, 0, &tensor), OL_ERROR_BUFFER,
               "malformed");
  CU_ASSERT(releases == 0 && array.release);
}

#define WITH(original, member, value)                                                              \
  __extension__({                                                                                  \
    __typeof__(original) changed = (original);                                                     \
    changed.member = (value);                                                                      \
    changed;                                                                                       \
  })

static void malformed_structs_are_refused(void) {
  struct ArrowSchema item = type("i"), *items[] = {&item}, *no_items[] = {NULL};
  struct ArrowArray flat = six_numbers(valid_buffers), *children[] = {&flat}, *orphans[] = {NULL};
  assert_malformed(type(NULL), flat);
  assert_malformed(type("d:9"), flat);
  assert_malformed(type("d:9,2,7"), flat);
  assert_malformed(type("+w:2"), flat);
  assert_malformed(WITH(type("f"), dictionary, &item), flat);
  assert_malformed(WITH(item, dictionary, &item), flat);
  assert_malformed(item, WITH(flat, length, -1));
  assert_malformed(item, WITH(flat, offset, INT64_MAX));
  assert_malformed(item, WITH(flat, n_buffers, 1));
  assert_malformed(item, WITH(flat, buffers, NULL));
  assert_malformed(item, WITH(flat, null_count, 1));

  struct ArrowSchema pairs = {"+w:2", .n_children = 1, items, .release = release_schema};
  struct ArrowArray list = {3, 0, 0, 1, 1, valid_buffers, children, .release = release_array};
  struct ArrowSchema fields = WITH(pairs, format, "+s");
  assert_malformed(WITH(pairs, format, "+w:x"), list);
  assert_malformed(WITH(pairs, children, no_items), list);
  assert_malformed(WITH(fields, children, no_items), list);
  assert_malformed(pairs, WITH(list, offset, 1));
  assert_malformed(pairs, WITH(list, n_children, 0));
  assert_malformed(pairs, WITH(list, children, orphans));
  assert_malformed(fields, WITH(list, length, 7));
  const void *descending[] = {NULL, (const int32_t[]){4, 2, 0, 0}};
  const void *beyond[] = {NULL, (const int32_t[]){0, 3, 6, 9}};
  struct ArrowArray lists = WITH(list, n_buffers, 2);
  assert_malformed(WITH(pairs, format, "+l"), WITH(lists, buffers, descending));
  assert_malformed(WITH(pairs, format, "+l"), WITH(lists, buffers, beyond));

  struct ArrowSchema endless = pairs, *itself[] = {&endless};
  struct ArrowArray array = list;
  ol_tensor *tensor = NULL;
  endless.children = itself;
  ASSERT_FAILS(import(&endless, &array, &tensor), OL_ERROR_TYPE, "too deeply");
}

// Under AddressSanitizer this shows that no byte past a bitmap is read.
static void bitmaps_are_read_to_their_last_bit_and_no_further(void) {
  const struct ArrowSchema schema = type("b");
  for (int64_t offset = 0; offset < 10; offset++)
    for (int64_t length = 1; length < 140; length++) {
      const size_t size = (size_t)(offset + length + 7) / 8;
      uint8_t *bits = malloc(size);
      for (size_t i = 0; i < size; i++) bits[i] = (uint8_t)(37 * i + 11);
      const void *buffers[] = {bits, bits};
      struct ArrowArray array = {length, -1, offset, 2, 0, buffers, .release = release_array};
      ol_tensor *tensor = NULL;
      ASSERT_OK(ol_tensor_from_arrow(&schema, &array, OL_INT8, &(int8_t){9}, 0, &tensor));
      const int8_t *values = address_of(tensor);
      bool agrees = true;
      for (int64_t i = offset; i < offset + length; i++)
        agrees &= values[i - offset] == (bits[i / 8] >> i % 8 & 1 ? 1 : 9);
      CU_ASSERT(agrees);
      ol_tensor_release(tensor);
      free(bits);
    }
}

typedef struct batches {
  const char *format;
  int left, error;
} batches;

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *schema) {
  *schema = type(((batches *)stream->private_data)->format);
  return 0;
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *array) {
  batches *state = stream->private_data;
  *array = (struct ArrowArray){
      .length = state->left % 2, .offset = 7, .n_buffers = 2, .buffers = valid_buffers};
  if (state->left == 0) return state->error;
  state->left--;
  array->release = release_array;
  return 0;
}

static const char *get_error(struct ArrowArrayStream *stream) { return stream ? "no disk" : NULL; }
static void release_stream(struct ArrowArrayStream *stream) { stream->release = NULL; }

static ol_status read_stream(batches *state, ol_tensor **tensor) {
  struct ArrowArrayStream stream = {get_schema, get_next, get_error, release_stream, state};
  releases = 0;
  const ol_status status = ol_tensor_from_arrow_stream(&stream, OL_DTYPE_ANY, NULL, 0, tensor);
  CU_ASSERT_PTR_NOT_NULL(stream.release);
  return status;
}

static void each_array_of_a_stream_is_released_once(void) {
  ol_tensor *tensor = NULL;
  ASSERT_OK(read_stream(&(batches){"i", 200}, &tensor));
  CU_ASSERT(releases == 200 && ol_tensor_size(tensor) == 100);
  ol_tensor_release(tensor);
  ASSERT_OK(read_stream(&(batches){"i", 2}, &tensor));
  CU_ASSERT(releases == 0 && address_of(tensor) == numbers + 7);
  ol_tensor_release(tensor);
  CU_ASSERT_EQUAL(releases, 2);
  ASSERT_FAILS(read_stream(&(batches){"i", 3, EIO}, &tensor), OL_ERROR_RUNTIME, "no disk");
  CU_ASSERT_EQUAL(releases, 3);
  batches strings = {"u", 3};
  ASSERT_FAILS(read_stream(&strings, &tensor), OL_ERROR_TYPE, "string");
  CU_ASSERT_EQUAL(strings.left, 3);
}

static void an_export_returns_and_its_child_may_be_moved_out(void) {
  ol_tensor *tensor = NULL, *back = NULL;
  ASSERT_OK(ol_tensor_create(ol_cpu_place(), OL_FLOAT32, 3, (int64_t[]){2, 3, 4}, &tensor));
  ASSERT_OK(ol_tensor_fill(tensor, OL_INT32, &numbers[5]));
  struct ArrowSchema schema;
  struct ArrowArray array;
  ASSERT_OK(ol_tensor_to_arrow(tensor, &schema, &array));
  const void *address = address_of(tensor);
  ol_tensor_release(tensor);
  CU_ASSERT_STRING_EQUAL(schema.format, "+w:3");
  struct ArrowArray rows = *array.children[0];
  array.children[0]->release = NULL;
  array.release(&array);
  ASSERT_OK(import(schema.children[0], &rows, &back));
  schema.release(&schema);
  CU_ASSERT(!array.release && !schema.release && address_of(back) == address);
  CU_ASSERT(!memcmp(ol_tensor_layout(back).shape, (int64_t[]){6, 4}, 2 * sizeof(int64_t)));
  CU_ASSERT(((const float *)address)[23] == 5);
  ol_tensor_release(back);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(an_import_shares_and_racing_threads_release_it_once),
                         TEST(a_copy_releases_the_array_at_once),
                         TEST(a_refused_array_stays_the_callers),
                         TEST(malformed_structs_are_refused),
                         TEST(bitmaps_are_read_to_their_last_bit_and_no_further),
                         TEST(each_array_of_a_stream_is_released_once),
                         TEST(an_export_returns_and_its_child_may_be_moved_out),
                         CU_TEST_INFO_NULL};
  return suite_run("Arrow", tests);
}
