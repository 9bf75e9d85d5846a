// Batches through the public calls, with no Python.
#include "tests/support/suite.h"

#include <onloan/batch.h>
#include <onloan/copy.h>
#include <onloan/facade.h>
#include <onloan/statistics.h>
#include <onloan/view.h>
#include <onloan/work.h>
#include <string.h>

static ol_tensor *wrap(void *data, size_t size, ol_dtype dtype, int ndim, const int64_t *shape) {
  ol_allocation *allocation = NULL;
  ol_tensor *tensor = NULL;
  ASSERT_OK(ol_allocation_wrap(ol_cpu_place(), data, size, NULL, &allocation));
  ASSERT_OK(ol_tensor_wrap(allocation, &(ol_layout){dtype, ndim, shape}, &tensor));
  ol_allocation_release(allocation);
  return tensor;
}

// Releases the tensor.
static void expect(ol_tensor *tensor, const void *values, size_t size) {
  ol_access access;
  ASSERT_OK(ol_tensor_acquire(tensor, OL_READ, &access));
  CU_ASSERT_EQUAL_FATAL(ol_allocation_size(access.allocation), size);
  CU_ASSERT(memcmp(access.data, values, size) == 0);
  ol_access_release(&access);
  ol_tensor_release(tensor);
}

static void samples_are_flipped_transposed_normalised_and_padded(void) {
  uint8_t pixels[2][2] = {{2, 14}, {4, 18}};
  float means[] = {2, 10}, std = 2, pad = -1;
  ol_tensor *whole = wrap(pixels, sizeof pixels, OL_UINT8, 2, (int64_t[]){2, 2}), *last = NULL;
  ASSERT_OK(ol_tensor_index(whole, 1, &(ol_index){OL_INDEX_SLICE, -1, 0, -1}, &last));
  ol_tensor *parameters[] = {wrap(means, sizeof means, OL_FLOAT32, 1, (int64_t[]){2}),
                             wrap(&std, sizeof std, OL_FLOAT32, 0, NULL),
                             wrap(&pad, sizeof pad, OL_FLOAT32, 0, NULL)};
  ol_field field = ol_plain_field();
  field.mean = parameters[0];
  field.std = parameters[1];
  field.pad = parameters[2];
  const ol_tensor *samples[] = {whole, last};
  ol_tensor *batch = NULL, *mask = NULL;
  ASSERT_OK(ol_batch_stack(2, samples, &field, ol_cpu_place(), &batch, &mask));
  expect(batch, (float[]){0, 2, 1, 4, 1, 4, -1, -1}, 8 * sizeof(float));
  expect(mask, (int64_t[]){1, 1, 1, 0}, 4 * sizeof(int64_t));
  field.axis_count = 2;
  field.axes = (int64_t[]){1, 0};
  ASSERT_OK(ol_batch_stack(2, samples, &field, ol_cpu_place(), &batch, NULL));
  expect(batch, (float[]){0, 1, 2, 4, 1, -1, 4, -1}, 8 * sizeof(float));
  batch = NULL;
  ASSERT_FAILS(ol_batch_stack(2, samples, NULL, ol_cpu_place(), &batch, NULL), OL_ERROR_VALUE,
               "sample 1 has shape (1, 2)");
  CU_ASSERT_PTR_NULL(batch);
  for (int i = 0; i < 3; i++) ol_tensor_release(parameters[i]);
  ol_tensor_release(whole);
  ol_tensor_release(last);
}

static void ragged_rows_are_padded_cut_or_packed(void) {
  int16_t tokens[] = {1, 2, 3, 4, 5, 6}, zero = 0;
  int32_t bounds[] = {0, 3, 3, 4, 6};
  ol_tensor *values = wrap(tokens, sizeof tokens, OL_INT16, 1, (int64_t[]){6});
  ol_tensor *offsets = wrap(bounds, sizeof bounds, OL_INT32, 1, (int64_t[]){5});
  ol_tensor *pad = wrap(&zero, sizeof zero, OL_INT16, 0, NULL), *batch = NULL, *other = NULL;
  const int64_t indices[] = {2, 0, 1};
  const ol_place cpu = ol_cpu_place();
  ol_field field = ol_plain_field();
  ol_padding padding = ol_plain_padding();
  field.pad = pad;
  field.length = 2;
  padding.side = padding.truncate = OL_SIDE_LEFT;
  padding.mask_dtype = OL_BOOL;
  ASSERT_OK(
      ol_batch_gather_padded(values, offsets, 3, indices, &field, &padding, cpu, &batch, &other));
  expect(batch, (int16_t[]){0, 4, 2, 3, 0, 0}, 6 * sizeof(int16_t));
  expect(other, (bool[]){0, 1, 1, 1, 0, 0}, 6);
  padding = ol_plain_padding();
  ASSERT_FAILS(
      ol_batch_gather_padded(values, offsets, 3, indices, &field, &padding, cpu, &batch, NULL),
      OL_ERROR_VALUE, "row 0 has length 3");
  padding.packs = true;
  ASSERT_OK(
      ol_batch_gather_padded(values, offsets, 3, indices, NULL, &padding, cpu, &batch, &other));
  expect(batch, (int16_t[]){4, 1, 2, 3}, 4 * sizeof(int16_t));
  expect(other, (int64_t[]){0, 1, 4, 4}, 4 * sizeof(int64_t));
  ASSERT_OK(ol_batch_stack_padded(2, (const ol_tensor *[]){values, values}, NULL, &padding, cpu,
                                  &batch, NULL));
  expect(batch, (int16_t[]){1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6}, 2 * sizeof tokens);
  bounds[3] = 7;
  ASSERT_FAILS(
      ol_batch_gather_padded(values, offsets, 3, indices, NULL, &padding, cpu, &batch, NULL),
      OL_ERROR_BUFFER, "offsets of row 2");
  ol_tensor_release(values);
  ol_tensor_release(offsets);
  ol_tensor_release(pad);
}

enum { ROWS = 64, COLUMNS = 4096 };

static void a_queued_gather_waits_its_turn_and_outlives_its_source(void) {
  static int16_t rows[ROWS][COLUMNS], wanted[ROWS][COLUMNS];
  ol_tensor *source = wrap(rows, sizeof rows, OL_INT16, 2, (int64_t[]){ROWS, COLUMNS}),
            *batch = NULL;
  int64_t indices[ROWS];
  for (int i = 0; i < ROWS; i++) indices[i] = i;
  ASSERT_OK(ol_shuffle_indices(ROWS, 1, 2, ROWS, indices));
  ol_work *writing = NULL;
  ASSERT_OK(ol_work_create(&(ol_claim){ol_tensor_allocation(source), OL_WRITE}, 1, &writing));
  ASSERT_OK(ol_batch_gather_queued(source, ROWS, indices, NULL, ol_cpu_place(), &batch, NULL));
  ol_tensor_release(source);
  for (int i = 0; i < ROWS; i++) {
    rows[i][i] = (int16_t)(i + 1);
    wanted[i][indices[i]] = (int16_t)(indices[i] + 1);
  }
  ol_work_finish(writing, NULL);
  expect(batch, wanted, sizeof wanted);
  ol_stats stats;
  ASSERT_OK(ol_synchronize());
  ASSERT_OK(ol_stats_read(ol_cpu_place(), &stats));
  CU_ASSERT(stats.allocated == 0 && stats.live_borrows == 0);
}

static void bad_calls_and_failed_allocations_leave_nothing(void) {
  double values[2][2] = {{1, 2}, {3, 4}};
  ol_tensor *source = wrap(values, sizeof values, OL_FLOAT64, 2, (int64_t[]){2, 2});
  ol_tensor *batch = NULL, *mask = NULL;
  const ol_place cpu = ol_cpu_place();
  ASSERT_FAILS(ol_batch_gather(source, 1, (int64_t[]){2}, NULL, cpu, &batch, NULL), OL_ERROR_INDEX,
               "index 2");
  ASSERT_FAILS(ol_batch_gather(source, 0, NULL, NULL, cpu, &batch, NULL), OL_ERROR_VALUE,
               "at least one");
  ASSERT_FAILS(ol_batch_gather(NULL, 1, (int64_t[]){0}, NULL, cpu, &batch, NULL), OL_ERROR_VALUE,
               "NULL");
  ASSERT_FAILS(ol_batch_stack(1, (const ol_tensor *[]){NULL}, NULL, cpu, &batch, NULL),
               OL_ERROR_VALUE, "NULL");
  ASSERT_FAILS(ol_shuffle_indices(3, 0, 0, 1, (int64_t[]){3}), OL_ERROR_INDEX, "position 3");
  ASSERT_OK(ol_place_set_limit(cpu, 2 * sizeof(double))); // room for the values, not the mask
  ASSERT_FAILS(ol_batch_gather(source, 1, (int64_t[]){1}, NULL, cpu, &batch, &mask),
               OL_ERROR_MEMORY, "limit");
  CU_ASSERT(!batch && !mask);
  ASSERT_OK(ol_batch_gather(source, 1, (int64_t[]){1}, NULL, cpu, &batch, NULL));
  expect(batch, values[1], sizeof values[1]);
  ASSERT_OK(ol_place_set_limit(cpu, OL_NO_LIMIT));
  ol_tensor_release(source);
}

static void a_stack_may_be_written_over_its_values(void) {
  int32_t cells[2][2] = {{1, 2}, {3, 4}};
  ol_tensor *out = wrap(cells, sizeof cells, OL_INT32, 2, (int64_t[]){2, 2}), *rows[2];
  for (int i = 0; i < 2; i++)
    rows[i] = wrap(cells[i], sizeof cells[i], OL_INT32, 1, (int64_t[]){2});
  const ol_tensor *values[] = {rows[0], rows[1]};
  ASSERT_OK(ol_tensor_stack_into(2, values, 1, out));
  ASSERT_FAILS(ol_tensor_concat_into(2, values, 0, out), OL_ERROR_VALUE, "shape (4,)");
  expect(out, (int32_t[]){1, 3, 2, 4}, sizeof cells);
  for (int i = 0; i < 2; i++) ol_tensor_release(rows[i]);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(samples_are_flipped_transposed_normalised_and_padded),
                         TEST(ragged_rows_are_padded_cut_or_packed),
                         TEST(a_queued_gather_waits_its_turn_and_outlives_its_source),
                         TEST(bad_calls_and_failed_allocations_leave_nothing),
                         TEST(a_stack_may_be_written_over_its_values),
                         CU_TEST_INFO_NULL};
  return suite_run("batch", tests);
}
