// Fault injection: fails a chosen run of requests, as a decorator or on the places.
#pragma once

#include "memory/core/hooks.h"
#include "memory/util/list.h"

typedef struct ol_injector {
  ol_link link;
  bool is_attached, is_everywhere;
  ol_place place;      // unless it is everywhere
  uint64_t nth, count; // the requests to fail, counted from 1
  uint64_t seen, injected;
  size_t size; // of the last request that failed, and the line that made it
  ol_caller caller;
} ol_injector;

// An attached injector acts at the top of a place's chain, so neither a cache nor the limit's
// second attempt can hide a failure, whatever allocator is installed. Read its counts once it is
// detached.
void ol_injector_attach(ol_injector *injector, bool is_attached);

// Shows a request to the attached injectors. A failure is the request's.
OL_CHECKED ol_status ol_injectors_admit(ol_place place, size_t size);
