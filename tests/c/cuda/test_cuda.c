// The CUDA places through the C API, on whichever libcuda.so.1 the loader finds.
#include "imperative/device/kernels.h"
#include "imperative/tensor/tensor.h"
#include "memory/core/source.h"
#include "memory/cuda/driver.h"
#include "tests/support/suite.h"

#include <dlfcn.h>
#include <onloan/conformance_cunit.h>
#include <onloan/copy.h>
#include <onloan/facade.h>
#include <onloan/statistics.h>
#include <onloan/view.h>
#include <onloan/work.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIB = 1 << 20, SKIPPED = 77, LATE_BYTE = 0x5C };

static const ol_place gpu = {OL_PLACE_CUDA, 0}, pinned = {OL_PLACE_CUDA_PINNED, 0};
static ol_cu_result (*launch_host_function)(ol_cu_stream, void (*)(void *), void *);

static void dawdle(void *unused) {
  (void)unused;
  usleep(50000);
}

// As another library would: writes late, on a stream that it destroys at once. `callback` runs
// before the write.
static void write_late(void *data, size_t size, void (*callback)(void *), void *argument) {
  ol_cuda_scope scope;
  ol_cu_stream stream = NULL;
  ASSERT_OK(ol_cuda_enter(0, &scope));
  CU_ASSERT_EQUAL(ol_cu.cuStreamCreate(&stream, OL_CU_STREAM_NON_BLOCKING), 0);
  CU_ASSERT_EQUAL(launch_host_function(stream, callback, argument), 0);
  CU_ASSERT_EQUAL(ol_cu.cuMemsetD8Async(ol_cuda_address(data), LATE_BYTE, size, stream), 0);
  CU_ASSERT_EQUAL(ol_cu.cuStreamDestroy(stream), 0);
  ol_cuda_leave(&scope);
}

static ol_tensor *zeros(ol_place place, int64_t size) {
  ol_tensor *tensor = NULL;
  return suite_is_ok(ol_tensor_create_zeros(place, OL_UINT8, 1, &size, &tensor)) ? tensor : NULL;
}

// Whether every element, converted to uint8, is `value`.
static bool holds_only(const ol_tensor *tensor, uint8_t value) {
  ol_tensor *fetched = NULL;
  ol_access access;
  if (!suite_is_ok(ol_tensor_convert(tensor, OL_UINT8, ol_cpu_place(), &fetched)) ||
      !suite_is_ok(ol_tensor_acquire(fetched, OL_READ, &access)))
    return false;
  const uint8_t *bytes = access.data;
  const bool same = bytes[0] == value && !memcmp(bytes, bytes + 1, ol_tensor_size(fetched) - 1);
  ol_access_release(&access);
  ol_tensor_release(fetched);
  return same;
}

static void a_copy_waits_for_kernels_on_acquired_memory(void) {
  ol_tensor *tensor = zeros(gpu, MIB);
  ol_access access;
  ASSERT_OK(ol_tensor_acquire(tensor, OL_WRITE, &access));
  write_late(access.data, MIB, dawdle, NULL);
  ol_access_release(&access);
  CU_ASSERT(holds_only(tensor, LATE_BYTE));
  ol_tensor_release(tensor);
}

static void a_raw_block_is_not_reused_under_a_stream(void) {
  ol_allocator *allocator = NULL;
  ol_block block;
  ASSERT_OK(ol_place_allocator(gpu, &allocator));
  ASSERT_OK(ol_allocate(allocator, &(ol_request){MIB, OL_DEFAULT_ALIGNMENT}, &block));
  write_late(block.data, MIB, dawdle, NULL);
  ol_free(allocator, &block);
  ol_tensor *next = zeros(gpu, MIB);
  ASSERT_OK(ol_place_empty_cache(gpu)); // waits for the late write
  CU_ASSERT(holds_only(next, 0));
  ol_tensor_release(next);
}

static void end_access(void *access) {
  dawdle(NULL);
  ol_access_release(access);
}

// The driver forbids calls to itself there, and the double aborts on them.
static void an_access_may_end_in_a_driver_callback(void) {
  ol_tensor *tensor = zeros(gpu, MIB), *witness = zeros(gpu, 64);
  ol_access access, witnessing;
  ol_stats before, after;
  ASSERT_OK(ol_tensor_acquire(tensor, OL_WRITE, &access));
  ASSERT_OK(ol_tensor_acquire(witness, OL_WRITE, &witnessing));
  ol_tensor_release(tensor);
  ASSERT_OK(ol_stats_read(gpu, &before));
  write_late(witnessing.data, 64, end_access, &access);
  CU_ASSERT(holds_only(witness, LATE_BYTE));
  ASSERT_OK(ol_stats_read(gpu, &after));
  CU_ASSERT_EQUAL(before.allocated - after.allocated, MIB);
  ol_access_release(&witnessing);
  ol_tensor_release(witness);
}

static void an_idle_block_is_reused_through_installed_decorators(void) {
  ol_allocator *standard = NULL, *statistics = NULL;
  ASSERT_OK(ol_place_empty_cache(gpu));
  ASSERT_OK(ol_place_default(gpu, &standard));
  ASSERT_OK(ol_statistics_create(standard, &statistics));
  ASSERT_OK(ol_place_install(gpu, statistics));
  ol_stats first, last;
  ol_tensor_release(zeros(gpu, 4 * MIB));
  ASSERT_OK(ol_stats_read(gpu, &first));
  for (int i = 0; i < 5; i++) ol_tensor_release(zeros(gpu, 4 * MIB));
  ASSERT_OK(ol_stats_read(gpu, &last));
  CU_ASSERT_EQUAL(last.reserved, first.reserved);
  ASSERT_OK(ol_place_install(gpu, NULL));
  ol_allocator_destroy(statistics);
}

static void the_pinned_source_knows_its_bounds(void) {
  ol_allocator *source = NULL;
  ol_block block;
  const size_t size = 2 * (size_t)getpagesize();
  ASSERT_OK(ol_place_empty_cache(pinned));
  ASSERT_OK(ol_cuda_source(pinned, &source));
  ASSERT_OK(ol_allocate(source, &(ol_request){size, OL_DEFAULT_ALIGNMENT}, &block));
  const char *data = block.data;
  CU_ASSERT(ol_pinned_source_holds(data) && ol_pinned_source_holds(data + size - 1));
  CU_ASSERT(!ol_pinned_source_holds(data + size) && !ol_pinned_source_holds(&block));
  ol_free(source, &block);
  CU_ASSERT(!ol_pinned_source_holds(data));
}

// Through the ring, the kernel, the relay and the delayed free.
static bool round_trip(uint8_t value, ol_place host_place) {
  ol_tensor *host = zeros(host_place, MIB + 1000 * value), *device = NULL, *reversed = NULL;
  ol_tensor *wide = NULL;
  const ol_index backwards = {OL_INDEX_SLICE, INT64_MAX, INT64_MIN, -16};
  ol_access access;
  bool right = suite_is_ok(ol_tensor_fill(host, OL_UINT8, &value)) &&
               suite_is_ok(ol_tensor_convert(host, OL_DTYPE_ANY, gpu, &device)) &&
               suite_is_ok(ol_tensor_index(device, 1, &backwards, &reversed)) &&
               suite_is_ok(ol_tensor_convert(reversed, OL_INT32, gpu, &wide)) &&
               suite_is_ok(ol_tensor_acquire(device, OL_READ, &access));
  if (right) ol_access_release(&access);
  right = right && holds_only(device, value) && holds_only(wide, value);
  ol_tensor *const all[] = {host, device, reversed, wide};
  for (size_t i = 0; i < OL_COUNT_OF(all); i++) ol_tensor_release(all[i]);
  return right;
}

static void *transfer_repeatedly(void *number) {
  bool right = true;
  for (int turn = 0; turn < 6; turn++)
    right &=
        round_trip((uint8_t)(10 * (intptr_t)number + turn), turn % 2 ? pinned : ol_cpu_place());
  return right ? number : NULL;
}

static void more_threads_than_stream_contexts_transfer_at_once(void) {
  pthread_t threads[7];
  ol_stats stats;
  for (size_t i = 0; i < OL_COUNT_OF(threads); i++)
    CU_ASSERT_FATAL(pthread_create(&threads[i], NULL, transfer_repeatedly, (void *)(i + 1)) == 0);
  for (size_t i = 0; i < OL_COUNT_OF(threads); i++) {
    void *right = NULL;
    pthread_join(threads[i], &right);
    CU_ASSERT_PTR_NOT_NULL(right);
  }
  ASSERT_OK(ol_place_empty_cache(gpu));
  ASSERT_OK(ol_stats_read(gpu, &stats));
  CU_ASSERT(stats.allocated == 0 && stats.reserved == 0);
}

enum { IMAGES = 3, PIXELS = 10, CHANNELS = 3, VALUES = IMAGES * PIXELS * CHANNELS };

static const int64_t batch_shape[] = {IMAGES, CHANNELS, PIXELS};

static int count_wrong_values(const ol_tensor *device, const float *expected) {
  ol_tensor *host = NULL;
  if (!suite_is_ok(ol_tensor_convert(device, OL_FLOAT32, ol_cpu_place(), &host))) return VALUES;
  int wrong = 0;
  for (int i = 0; i < VALUES; i++) wrong += ((float *)host->data)[i] != expected[i];
  ol_tensor_release(host);
  return wrong;
}

static void an_upload_is_transposed_and_normalised_on_the_device(void) {
  ol_tensor *staged = zeros(pinned, VALUES);
  uint8_t *pixels = (uint8_t *)staged->data;
  for (int i = 0; i < VALUES; i++) pixels[i] = (uint8_t)(i * 37);
  double means[CHANNELS] = {100.5, 7, 200};
  float stds[IMAGES] = {3, 0.7F, 58}, expected[VALUES];
  const ol_strided mean = {(char *)means,    OL_FLOAT64, false, 2, (int64_t[]){CHANNELS, 1},
                           (int64_t[]){8, 8}};
  const ol_strided std = {(char *)stds,        OL_FLOAT32, false, 3, (int64_t[]){IMAGES, 1, 1},
                          (int64_t[]){4, 4, 4}};
  const int64_t channels_last[] = {(int64_t)PIXELS * CHANNELS, 1, CHANNELS};
  const ol_strided source = {(char *)pixels, OL_UINT8, false, 3, batch_shape, channels_last};
  ol_tensor *device = NULL;
  ASSERT_OK(ol_tensor_create(gpu, OL_FLOAT32, 3, batch_shape, &device));
  const ol_strided destination = ol_elements(device);
  for (int given = 0; given < 4; given++) {
    for (int i = 0; i < VALUES; i++) {
      const int image = i / (CHANNELS * PIXELS), channel = i / PIXELS % CHANNELS;
      const float pixel = pixels[(image * PIXELS + i % PIXELS) * CHANNELS + channel];
      expected[i] =
          (pixel - (given & 1 ? (float)means[channel] : 0)) / (given & 2 ? stds[image] : 1);
    }
    ASSERT_OK(
        ol_upload_rows(gpu, &destination,
                       &(ol_upload){source, given & 1 ? &mean : NULL, given & 2 ? &std : NULL}));
    CU_ASSERT_EQUAL(count_wrong_values(device, expected), 0);
  }
  const ol_strided misfit = {(char *)stds, OL_FLOAT32, false, 1, (int64_t[]){2}, (int64_t[]){4}};
  ASSERT_FAILS(ol_upload_rows(gpu, &destination, &(ol_upload){source, &misfit}), OL_ERROR_VALUE,
               "broadcast a mean");
  ASSERT_FAILS(ol_upload_rows(gpu, &source, &(ol_upload){source, &mean}), OL_ERROR_TYPE,
               "to uint8");
  ol_tensor_release(device);
  ol_tensor_release(staged);
}

static ol_status register_subjects(void) {
  ol_subject subjects[] = {{"the CUDA source", .memory = OL_MEMORY_DEVICE},
                           {"CUDAPlace", .memory = OL_MEMORY_DEVICE},
                           {"the pinned source"},
                           {"CUDAPinnedPlace"}};
  for (size_t i = 0; i < OL_COUNT_OF(subjects); i++) {
    const ol_place place = subjects[i].memory == OL_MEMORY_DEVICE ? gpu : pinned;
    OL_TRY((i % 2 ? ol_place_allocator : ol_cuda_source)(place, &subjects[i].allocator));
    OL_TRY(ol_conformance_register(&subjects[i]));
  }
  return OL_OK;
}

int main(int argument_count, char **arguments) {
  (void)arguments;
  // Any other error at the start is a failure, as is any at all where the kernel has a GPU's node.
  if (argument_count > 1 && ol_cuda_open(0) != OL_OK && strstr(ol_last_error(), "needs a GPU") &&
      access("/dev/nvidiactl", F_OK) != 0)
    return SKIPPED;
  if (!suite_is_ok(ol_cuda_open(0))) return EXIT_FAILURE;
  *(void **)&launch_host_function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchHostFunc");
  if (!suite_is_ok(register_subjects())) return EXIT_FAILURE;
  CU_TestInfo tests[] = {TEST(a_copy_waits_for_kernels_on_acquired_memory),
                         TEST(a_raw_block_is_not_reused_under_a_stream),
                         TEST(an_access_may_end_in_a_driver_callback),
                         TEST(an_idle_block_is_reused_through_installed_decorators),
                         TEST(the_pinned_source_knows_its_bounds),
                         TEST(more_threads_than_stream_contexts_transfer_at_once),
                         TEST(an_upload_is_transposed_and_normalised_on_the_device),
                         CU_TEST_INFO_NULL};
  return suite_run("cuda", tests);
}
