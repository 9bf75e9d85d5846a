// The compiler extensions that the hot paths use.
#pragma once

#include "memory/util/assertions.h"

#include <stdatomic.h>
#include <stdint.h>

#define OL_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define OL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define OL_INLINE static inline __attribute__((always_inline))
#define OL_COLD __attribute__((cold, noinline))
#define OL_AT_LOAD __attribute__((constructor)) static
#define OL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// glibc spares a loaded library little static TLS, so keep nothing larger than a pointer here.
#ifdef __GLIBC__
#define OL_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#else
#define OL_THREAD_LOCAL _Thread_local
#endif

#if defined(__SANITIZE_ADDRESS__)
#define OL_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define OL_ASAN 1
#endif
#endif
#ifndef OL_ASAN
#define OL_ASAN 0
#endif

#define ol_load_relaxed(atomic) atomic_load_explicit(atomic, memory_order_relaxed)
#define ol_load_acquire(atomic) atomic_load_explicit(atomic, memory_order_acquire)
#define ol_store_relaxed(atomic, value) atomic_store_explicit(atomic, value, memory_order_relaxed)
#define ol_store_release(atomic, value) atomic_store_explicit(atomic, value, memory_order_release)
