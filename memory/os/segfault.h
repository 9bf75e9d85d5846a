// Accesses to protected pages.
#pragma once

#include <stdbool.h>

enum { OL_SEGFAULT_FRAMES = 4 };

typedef struct ol_segfault {
  const char *address;
  // The instruction, and then the calls that led to it. NULL from where they are unknown.
  const void *code[OL_SEGFAULT_FRAMES];
} ol_segfault;

// Runs in a signal handler on the faulting thread. Returns true to retry the access, or false to
// pass the fault to the handler that the process had before.
typedef bool ol_segfault_handler(const ol_segfault *fault);

// The process has one `handler`. Calling again puts it back in front of any installed since.
void ol_catch_segfaults(ol_segfault_handler *handler);
