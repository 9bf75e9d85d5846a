// Three sound allocators, and the one-line faults that can be switched on in them.
#ifndef OL_TESTS_CONFORMANCE_MUTANTS_H
#define OL_TESTS_CONFORMANCE_MUTANTS_H

#include <onloan/conformance.h>

extern const ol_subject size_classes, thread_heaps, buffer_heap;

// The subject, the fault, the first check to fail, and words of its message.
#define MUTANTS(X)                                                                                 \
  X(size_classes, CLASS_TOO_SMALL_AT_ONE_SIZE, OVERLAP, "allocate(3073,")                          \
  X(size_classes, CLASS_TOO_SMALL_AT_A_BOUNDARY, OVERLAP, "allocate(20481,")                       \
  X(size_classes, LAST_BLOCK_LEAVES_THE_SLAB, OVERLAP, "")                                         \
  X(size_classes, CACHED_BLOCK_TOO_SMALL, OVERLAP, "past the end")                                 \
  X(size_classes, CLASS_IGNORES_ALIGNMENT, ALIGNMENT, "is not aligned to")                         \
  X(size_classes, CACHE_IGNORES_ALIGNMENT, ALIGNMENT, "is not aligned to")                         \
  X(size_classes, EMPTY_REQUEST_FAILS, ZERO_SIZE, "a request for 0 bytes failed")                  \
  X(size_classes, SMALL_NOT_ZEROED, ZEROING, "not all zeros")                                      \
  X(size_classes, LARGE_NOT_ZEROED, ZEROING, "not all zeros")                                      \
  X(size_classes, TAIL_NOT_ZEROED, ZEROING, "not all zeros")                                       \
  X(size_classes, FREE_COUNTS_ROUNDED_SIZE, ACCOUNTING, "count")                                   \
  X(size_classes, TRIM_LEAKS_DESCRIPTOR, LEAKS, "from malloc")                                     \
  X(size_classes, TRIM_SKIPS_LAST_CLASS, LEAKS, "after a trim")                                    \
  X(size_classes, ROUNDING_OVERFLOWS, HUGE_SIZE, "it granted")                                     \
  X(size_classes, SIZE_HAS_32_BITS, HUGE_SIZE, "allocate(42")                                      \
  X(size_classes, COUNT_HAS_32_BITS, HUGE_SIZE, "count")                                           \
  X(size_classes, FAILURE_KEEPS_LOCK, FAILURE_PATHS, "it hung during")                             \
  X(size_classes, FAILURE_LEAKS_DESCRIPTOR, FAILURE_PATHS, "from malloc")                          \
  X(size_classes, FAILURE_IS_IGNORED, FAILURE_PATHS, "it crashed")                                 \
  X(size_classes, TRIM_TAKES_NO_LOCK, RACES, "")                                                   \
  X(size_classes, FREE_TAKES_NO_LOCK, RACES, "")                                                   \
  X(size_classes, LOCK_DROPPED_BEFORE_POP, RACES, "")                                              \
  X(size_classes, CACHE_IS_NOT_ATOMIC, RACES, "")                                                  \
  X(size_classes, COUNT_IS_NOT_ATOMIC, RACES, "count is off")                                      \
  X(thread_heaps, LINK_STAYS_IN_LIST, OVERLAP, "")                                                 \
  X(thread_heaps, ALIGNMENT_HAS_16_BITS, ALIGNMENT, "is not aligned to")                           \
  X(thread_heaps, SIZE_IS_ROUNDED, ACCOUNTING, "says it has")                                      \
  X(thread_heaps, DESTROY_LEAKS_HEAP, LEAKS, "from malloc")                                        \
  X(thread_heaps, FAILURE_HAS_WRONG_STATUS, FAILURE_PATHS, "not OL_ERROR_MEMORY")                  \
  X(thread_heaps, REMOTE_FREE_IS_DROPPED, CROSS_THREAD, "it leaked")                               \
  X(thread_heaps, THREAD_EXIT_LOSES_BLOCKS, CROSS_THREAD, "it leaked")                             \
  X(thread_heaps, REMOTE_PUSH_IS_NOT_ATOMIC, RACES, "")                                            \
  X(thread_heaps, DRAIN_IS_NOT_ATOMIC, RACES, "")                                                  \
  X(thread_heaps, REMOTE_FREE_USES_LOCAL_LIST, RACES, "")                                          \
  X(buffer_heap, LAST_HEADER_IS_OUTSIDE, OVERLAP, "past the end")                                  \
  X(buffer_heap, FREE_IGNORES_ONE_SIZE, LEAKS, "none reused")                                      \
  X(buffer_heap, REQUEST_IS_CUT_TO_32_BITS, HUGE_SIZE, "it granted")                               \
  X(buffer_heap, REALLOC_DROPS_A_WORD, REALLOC, "lost byte")                                       \
  X(buffer_heap, FULL_HEAP_LOSES_THE_BLOCK, FAILURE_PATHS, "realloc(")

#define AS_ENUMERATOR(subject, name, check, words) name,
typedef enum mutation { NO_MUTATION, MUTANTS(AS_ENUMERATOR) } mutation;

extern mutation mutant;

#endif
