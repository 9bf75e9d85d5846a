// The pool when the system refuses to commit pages, as Windows does at its commit limit.
#include "memory/os/pages.h"
#include "tests/c/allocators/fixtures.h"

#include <string.h>

static bool is_refusing;
static int64_t held;

bool __wrap_ol_pages_commit(void *data, size_t size);
bool __wrap_ol_pages_commit(void *data, size_t size) {
  (void)data, (void)size;
  return !is_refusing;
}

static void count_held(void *context, int64_t change) {
  (void)context;
  held += change;
}

static ol_allocator *create_pool(ol_allocator *beneath) {
  const ol_pool_options options = {.memory = OL_MEMORY_PAGEABLE, .on_reserve = count_held};
  ol_allocator *pool = NULL;
  ASSERT_OK(ol_pool_create(beneath, &options, &pool));
  return pool;
}

static void a_block_that_cannot_be_zeroed_is_not_lost(void) {
  ol_allocator *pool = create_pool(ol_system_allocator());
  const ol_block used = take(pool, 9 * MIB), neighbour = take(pool, 2 * MIB);
  memset(used.data, 1, used.size);
  memset(neighbour.data, 2, neighbour.size);
  give(pool, used);

  is_refusing = true;
  ol_block block;
  const ol_request request = {.size = 9 * MIB, .alignment = 64, .zeroed = true};
  ASSERT_FAILS(ol_allocate(pool, &request, &block), OL_ERROR_MEMORY, "can't provide");
  is_refusing = false;
  CU_ASSERT_EQUAL(held, 2 * MIB);

  block = take_zeroed(pool, 9 * MIB);
  const char *bytes = block.data;
  CU_ASSERT_PTR_EQUAL(bytes, used.data);
  CU_ASSERT(bytes[0] == 0 && memcmp(bytes, bytes + 1, block.size - 1) == 0);
  CU_ASSERT_EQUAL(*(char *)neighbour.data, 2);
  give(pool, block), give(pool, neighbour);
  ol_allocator_destroy(pool);
  CU_ASSERT_EQUAL(held, 0);
}

static void a_chunk_goes_back_once_it_can_be_committed(void) {
  ol_allocator *statistics = NULL;
  ASSERT_OK(ol_statistics_create(ol_system_allocator(), &statistics));
  ol_allocator *pool = create_pool(statistics);
  use_briefly(pool, 8 * MIB);

  is_refusing = true;
  ol_allocator_trim(pool);
  is_refusing = false;
  CU_ASSERT_EQUAL(held, 0);
  CU_ASSERT(bytes_in_use(statistics) >= 8 * MIB);

  ol_allocator_trim(pool);
  CU_ASSERT_EQUAL(bytes_in_use(statistics), 0);
  ol_allocator_destroy(pool);
  ol_allocator_destroy(statistics);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(a_block_that_cannot_be_zeroed_is_not_lost),
                         TEST(a_chunk_goes_back_once_it_can_be_committed), CU_TEST_INFO_NULL};
  return suite_run("commit limit", tests);
}
