#include "memory/conformance/footprint.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

bool ol_is_sanitized(void) { return __sanitizer_get_current_allocated_bytes; }

// glibc counts the chunks in a thread's cache as in use. A full cache always adds the same.
static void fill_thread_cache(void) {
  enum { LARGEST_CACHED = 1032, MORE_THAN_A_BIN = 20 };
  for (size_t size = 24; size <= LARGEST_CACHED; size += 16) {
    void *volatile chunks[MORE_THAN_A_BIN];
    for (int i = 0; i < MORE_THAN_A_BIN; i++) chunks[i] = malloc(size);
    for (int i = 0; i < MORE_THAN_A_BIN; i++) free(chunks[i]);
  }
}

// Wheels are built for C libraries that are older than mallinfo2.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

uint32_t ol_malloc_bytes_in_use(void) {
  if (ol_is_sanitized()) return (uint32_t)__sanitizer_get_current_allocated_bytes();
  fill_thread_cache();
  const struct mallinfo heap = mallinfo();
  return (uint32_t)heap.uordblks + (uint32_t)heap.hblkhd;
}
#else
bool ol_is_sanitized(void) { return false; }

uint32_t ol_malloc_bytes_in_use(void) { return 0; }
#endif

// Without stdio, which would call malloc.
static int64_t read_status(const char *path, const char *field) {
  char text[4096] = "";
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const char *line = read(file, text, sizeof text - 1) > 0 ? strstr(text, field) : NULL;
  close(file);
  return line ? strtoll(line + strlen(field), NULL, 10) * 1024 : 0;
}

int64_t ol_process_bytes(const char *field) { return read_status("/proc/self/status", field); }

int64_t ol_resident_bytes(pid_t process) {
  char path[32];
  (void)snprintf(path, sizeof path, "/proc/%d/status", process ? process : getpid());
  return read_status(path, "VmRSS:");
}
