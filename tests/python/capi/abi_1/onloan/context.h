// The context of eager-mode calls. It is passed explicitly, so a host can scope it as it likes.
#ifndef ONLOAN_CONTEXT_H
#define ONLOAN_CONTEXT_H

#include <onloan/place.h>

OL_EXTERN_C_BEGIN

// Numbers the results of one scope. All calls work from any thread.
typedef struct ol_tracer ol_tracer;

typedef struct ol_context {
  ol_place place;    // for results that have no operand to follow
  ol_tracer *tracer; // not owned; may be NULL
  bool no_grad;      // record nothing for backward
} ol_context;

// The caller owns one reference.
OL_CHECKED ol_status ol_tracer_create(ol_tracer **tracer);

// Both take NULL.
ol_tracer *ol_tracer_retain(ol_tracer *tracer);
void ol_tracer_release(ol_tracer *tracer);

// 0, 1, 2 and so on. NULL stands for the tracer of all code outside any scope.
int64_t ol_tracer_next_serial(ol_tracer *tracer);

OL_EXTERN_C_END
#endif
