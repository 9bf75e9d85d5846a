// A shared library with malloc's interface.
#pragma once

#include <onloan/allocator.h>

// Any function but the first two may be NULL.
typedef struct ol_library {
  void *(*malloc)(size_t size);
  void (*free)(void *data);
  void *(*calloc)(size_t count, size_t size);
  void *(*realloc)(void *data, size_t size);
  int (*posix_memalign)(void **data, size_t alignment, size_t size);
  void *(*aligned_alloc)(size_t alignment, size_t size);
  void *(*memalign)(size_t alignment, size_t size);
  size_t (*usable_size)(void *data);
  void (*trim)(size_t one); // a padding for glibc, and "force" for mimalloc
} ol_library;

// Finds the functions whose names start with `prefix`. The process's own malloc stays as it is.
OL_CHECKED ol_status ol_library_load(const char *path, const char *prefix, ol_library *library);
