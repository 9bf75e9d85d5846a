// Accesses to protected pages.
#pragma once

#include <stdbool.h>

// Runs in a signal handler on the faulting thread. Returns true to retry the access, or false to
// pass the fault to the handler that the process had before.
typedef bool ol_segfault_handler(const char *address);

// The process has one `handler`. Calling again puts it back in front of any installed since.
void ol_catch_segfaults(ol_segfault_handler *handler);
