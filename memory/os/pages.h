// The allocators' calls to the operating system. All work from any thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { OL_HUGE_PAGE = 2 << 20 };

size_t ol_page_size(void);

// Untouched pages that read as zeros, or NULL.
void *ol_pages_map(size_t size, size_t alignment);
void ol_pages_unmap(void *data, size_t size);

// Makes a range of private anonymous memory read as zeros, by giving its pages back.
void ol_pages_discard(void *data, size_t size);

// Gives back the free pages of the C library's heap, which glibc keeps if any later one is in use.
void ol_trim_heap(void);

// Fails when the process has too many mappings.
bool ol_pages_protect(void *data, size_t size, bool accessible);

// Acts as a full fence on every thread of the process. False where the system can't do that.
bool ol_fence_all_threads(void);
