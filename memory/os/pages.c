#include "memory/os/pages.h"

#include "memory/util/arithmetic.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/membarrier.h>
#include <sys/syscall.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

size_t ol_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static char *map(void *address, size_t size, int flags) {
  void *data =
      mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return data == MAP_FAILED ? NULL : data;
}

void *ol_pages_map(size_t size, size_t alignment) {
  const size_t page = ol_page_size();
  size = ol_round_up(size, page);
  alignment = OL_MAX(alignment, size >= OL_HUGE_PAGE ? OL_HUGE_PAGE : page);
  const size_t slack = OL_MAX(alignment, page) - page;
  char *mapping = map(NULL, size + slack, 0);
  if (!mapping) return NULL;
  const size_t before = -(uintptr_t)mapping & (alignment - 1);
  char *data = mapping + before;
  if (before) munmap(mapping, before);
  if (before < slack) munmap(data + size, slack - before);
#ifdef MADV_HUGEPAGE
  if (size >= OL_HUGE_PAGE) madvise(data, size, MADV_HUGEPAGE);
#endif
  return data;
}

void ol_pages_unmap(void *data, size_t size) { munmap(data, size); }

static bool discard_whole_pages(void *data, size_t size) {
#ifdef __linux__
  return madvise(data, size, MADV_DONTNEED) == 0;
#else
  return map(data, size, MAP_FIXED) != NULL; // elsewhere that advice may keep the contents
#endif
}

void ol_pages_discard(void *data, size_t size) {
  char *bytes = data;
  const size_t page = ol_page_size();
  const size_t before = OL_MIN(-(uintptr_t)data & (page - 1), size);
  size_t discarded = (size - before) & ~(page - 1);
  if (!discard_whole_pages(bytes + before, discarded)) discarded = 0; // they are locked
  memset(bytes, 0, before);
  memset(bytes + before + discarded, 0, size - before - discarded);
}

void ol_trim_heap(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

bool ol_pages_protect(void *data, size_t size, bool accessible) {
  return mprotect(data, size, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) == 0;
}

bool ol_fence_all_threads(void) {
#ifdef __linux__
  return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
         syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
#else
  return false;
#endif
}
