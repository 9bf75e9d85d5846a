// Measures of the whole process's memory, for leaks that bypass the allocator beneath.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

bool ol_is_sanitized(void);

// The bytes that malloc has handed out, modulo 2^32. Always 0 where the C library can't say.
uint32_t ol_malloc_bytes_in_use(void);

// A field of /proc/self/status, such as "RssAnon:", in bytes. 0 if there is none.
int64_t ol_process_bytes(const char *field);

// Of a process, or of this one for 0. Always 0 where the system can't say.
int64_t ol_resident_bytes(pid_t process);
