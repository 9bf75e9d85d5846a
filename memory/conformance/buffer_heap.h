// Makes a subject of a heap in a buffer.
#pragma once

#include "memory/conformance/malloc_adapter.h"

// Completes `subject`, whose `heap` is set, and gives its adapter. One subject at a time.
OL_CHECKED ol_status ol_buffer_heap_adapt(ol_subject *subject, const ol_malloc_adapter **adapter);
