#include "memory/allocators/poison.h"

#include "memory/util/compiler.h"

#if OL_ASAN
#include <sanitizer/asan_interface.h>

bool ol_poison_is_watched(void) { return true; }

void ol_poison(const void *data, size_t size) { __asan_poison_memory_region(data, size); }

void ol_unpoison(const void *data, size_t size, bool is_initialised) {
  (void)is_initialised;
  __asan_unpoison_memory_region(data, size);
}

#elif __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>

bool ol_poison_is_watched(void) { return RUNNING_ON_VALGRIND; }

void ol_poison(const void *data, size_t size) { (void)VALGRIND_MAKE_MEM_NOACCESS(data, size); }

void ol_unpoison(const void *data, size_t size, bool is_initialised) {
  if (is_initialised)
    (void)VALGRIND_MAKE_MEM_DEFINED(data, size);
  else
    (void)VALGRIND_MAKE_MEM_UNDEFINED(data, size);
}

#else

bool ol_poison_is_watched(void) { return false; }

void ol_poison(const void *data, size_t size) { (void)data, (void)size; }

void ol_unpoison(const void *data, size_t size, bool is_initialised) {
  (void)data, (void)size, (void)is_initialised;
}

#endif
