// ol_malloc and its kin.
#include "tests/c/allocators/fixtures.h"

#include <onloan/malloc.h>
#include <pthread.h>
#include <string.h>

static void counts_exact_sizes_and_aligns(void) {
  const int64_t before = cpu_stats().allocated;
  for (size_t size = 0; size < 8 * MIB; size = 5 * size + 1) {
    char *data = ol_malloc(ol_cpu_place(), size);
    size_t known = SIZE_MAX;
    CU_ASSERT_FATAL(data && (uintptr_t)data % OL_DEFAULT_ALIGNMENT == 0);
    memset(data, 1, size);
    CU_ASSERT(ol_malloc_size(data, &known) && known == size);
    CU_ASSERT_EQUAL(cpu_stats().allocated, before + (int64_t)size);
    CU_ASSERT(ol_malloc_free(data));
    data = ol_calloc(ol_cpu_place(), size, 1);
    CU_ASSERT(data && !memchr(data, 1, size) && ol_malloc_free(data));
  }
  CU_ASSERT_EQUAL(cpu_stats().allocated, before);
}

static void realloc_keeps_the_bytes_even_when_it_fails(void) {
  const int64_t before = cpu_stats().allocated;
  char *data = ol_realloc(ol_cpu_place(), NULL, 7);
  CU_ASSERT_PTR_NOT_NULL_FATAL(data);
  memcpy(data, "onloan", 7);
  data = ol_realloc(ol_cpu_place(), data, MIB);
  CU_ASSERT_FATAL(data && !strcmp(data, "onloan"));
  ASSERT_OK(ol_place_set_limit(ol_cpu_place(), 2 * MIB));
  CU_ASSERT(!ol_realloc(ol_cpu_place(), data, 3 * MIB) && strstr(ol_last_error(), "3145728"));
  ASSERT_OK(ol_place_set_limit(ol_cpu_place(), OL_NO_LIMIT));
  data = ol_realloc(ol_cpu_place(), data, 2);
  CU_ASSERT(data && !memcmp(data, "on", 2) && cpu_stats().allocated == before + 2);
  CU_ASSERT(ol_malloc_free(data));
}

static void refuses_what_it_cannot_serve_or_does_not_know(void) {
  size_t size = 0;
  CU_ASSERT(!ol_malloc(ol_place_of(OL_PLACE_CUDA, 0), 8) && strstr(ol_last_error(), "host"));
  CU_ASSERT(!ol_malloc(ol_cpu_place(), SIZE_MAX));
  CU_ASSERT(!ol_calloc(ol_cpu_place(), SIZE_MAX / 2 + 1, 2) && strstr(ol_last_error(), "items"));
  CU_ASSERT(!ol_realloc(ol_cpu_place(), &size, 8) && strstr(ol_last_error(), "not a live block"));
  void *data = ol_malloc(ol_cpu_place(), 8);
  CU_ASSERT(ol_malloc_free(data));
  CU_ASSERT(!ol_malloc_free(data) && !ol_malloc_size(data, &size) && !ol_malloc_free(NULL));
}

static void *free_it(void *data) { return ol_malloc_free(data) ? data : NULL; }

static void a_block_goes_back_to_its_own_allocator_from_any_thread(void) {
  ol_allocator *counter = NULL;
  ASSERT_OK(ol_statistics_create(ol_system_allocator(), &counter));
  ASSERT_OK(ol_place_install(ol_cpu_place(), counter));
  void *data = ol_malloc(ol_cpu_place(), 100), *freed = NULL;
  ASSERT_OK(ol_place_install(ol_cpu_place(), NULL));
  CU_ASSERT_EQUAL(bytes_in_use(counter), 100);
  pthread_t thread;
  CU_ASSERT_FATAL(!pthread_create(&thread, NULL, free_it, data) && !pthread_join(thread, &freed));
  CU_ASSERT(freed == data && bytes_in_use(counter) == 0);
  ol_allocator_destroy(counter);
}

int main(void) {
  CU_TestInfo tests[] = {
      TEST(counts_exact_sizes_and_aligns), TEST(realloc_keeps_the_bytes_even_when_it_fails),
      TEST(refuses_what_it_cannot_serve_or_does_not_know),
      TEST(a_block_goes_back_to_its_own_allocator_from_any_thread), CU_TEST_INFO_NULL};
  return suite_run("malloc", tests);
}
