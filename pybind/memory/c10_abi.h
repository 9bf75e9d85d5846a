// torch's c10::Allocator as the Itanium C++ ABI and libstdc++ lay it out. Declaring it in C keeps
// torch out of the build and the C++ library out of the wheel. tests/python/memory/c10_abi.cpp
// holds every line here against torch's own headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void ol_c10_deleter(void *context);

// c10::DataPtr. C and C++ both return it through a hidden pointer.
typedef struct ol_c10_data_ptr {
  void *data;
  ol_c10_deleter *deleter;
  void *context;
  int8_t device_type, device_index;
} ol_c10_data_ptr;

enum { OL_C10_CPU = 0, OL_C10_NO_INDEX = -1 };

typedef struct ol_c10_allocator {
  const struct ol_c10_methods *methods;
} ol_c10_allocator;

typedef ol_c10_deleter *ol_c10_raw_deleter(const ol_c10_allocator *self);

// The virtual functions, in their order.
typedef struct ol_c10_methods {
  void (*destroy)(ol_c10_allocator *self);
  void (*destroy_and_free)(ol_c10_allocator *self);
  ol_c10_data_ptr (*allocate)(ol_c10_allocator *self, size_t size);
  union {
    ol_c10_raw_deleter *early_raw_deleter; // the last, before torch 2.3
    bool (*is_simple_data_ptr)(const ol_c10_allocator *self, const ol_c10_data_ptr *pointer);
  };
  ol_c10_raw_deleter *raw_deleter;
  void (*copy_data)(const ol_c10_allocator *self, void *target, const void *source, size_t size);
  void (*allocation_stream_info)(
      void); // from torch 2.16; onloan takes torch's own, which says none
} ol_c10_methods;

// An object points at its table's `methods`.
typedef struct ol_c10_table {
  ptrdiff_t offset_to_top;
  const void *type_info;
  ol_c10_methods methods;
} ol_c10_table;

// Only a torch with the later order of functions has this one.
#define OL_C10_LATER_ORDER "_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE"

// What onloan calls in libc10: X(result, name, parameters, symbol). `fail` throws a c10::Error.
// clang-format off
#define OL_C10_FUNCTIONS(X) \
  X(ol_c10_allocator *, get_allocator, (void), "_ZN3c1015GetCPUAllocatorEv") \
  X(ol_c10_allocator *, get_default_allocator, (void), "_ZN3c1022GetDefaultCPUAllocatorEv") \
  X(void, set_allocator, (ol_c10_allocator *allocator, uint8_t priority), \
    "_ZN3c1015SetCPUAllocatorEPNS_9AllocatorEh") \
  X(void *, get_reporter, (void), "_ZN3c1025profiledCPUMemoryReporterEv") \
  X(void, report_new, (void *reporter, void *data, size_t size), \
    "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm") \
  X(void, report_delete, (void *reporter, void *data), \
    "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv") \
  X(void, report_failure, (void *reporter, size_t size), \
    "_ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm") \
  X(void, fail, (const char *function, const char *file, uint32_t line, const char *message), \
    "_ZN3c106detail14torchCheckFailEPKcS2_jS2_")
// clang-format on
