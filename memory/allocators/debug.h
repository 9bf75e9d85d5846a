// The debug allocator's extra services when it serves a place. Any thread.
#pragma once

#include <onloan/decorators.h>

enum { OL_DEBUG_MESSAGE_CAPACITY = 2048 };

// ol_guard_create for an allocator that lives for ever. Its reports name the line that allocated
// the block, and an access to a protected page is reported too, from a signal handler. If
// `options->report` returns, the page is opened and the program goes on.
OL_CHECKED ol_status ol_debug_create_for_place(ol_allocator *beneath,
                                               const ol_guard_options *options,
                                               ol_allocator **debug);

// Which of the blocks for a place get guard pages, and where.
typedef enum ol_guard_side {
  OL_GUARD_LARGE_BLOCKS, // after those of a page or more, as near as their alignment allows
  OL_GUARD_END,          // right after each, which costs it any alignment that its size lacks
  OL_GUARD_START,        // right before each
} ol_guard_side;

extern _Atomic ol_guard_side ol_debug_guard_side;

// Puts the signal handler back in front of any that was installed since.
void ol_debug_catch_segfaults(void);

// 0 frees each block at once. Takes effect from the next free or ol_debug_check.
void ol_debug_set_quarantine(ol_allocator *debug, size_t size);

// The sequence number of the next block, of any debug allocator.
uint64_t ol_debug_sequence(void);

// Checks and empties the quarantine. Also checks the red zones of the live blocks from number
// `since` on, and of a bounded number of older ones.
void ol_debug_check(ol_allocator *debug, uint64_t since);

// Where ol_debug_abort writes: standard error, unless a test runner has captured that.
extern _Atomic int ol_debug_output;

_Noreturn void ol_debug_abort(const char *message);
