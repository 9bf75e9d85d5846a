// The Arrow borrower, and what it holds: a producer's arrays and their schema.
#pragma once

#include "imperative/tensor/tensor.h"
#include "memory/core/borrow.h"

#include <onloan/arrow.h>

// Counted. The last reference releases those structs whose `release` isn't NULL.
typedef struct ol_arrow_data {
  ol_borrow borrow;
  _Atomic int64_t references;
  struct ArrowSchema schema;
  int64_t count, capacity;
  struct ArrowArray *arrays;
  struct ArrowArray first;     // room for one
  struct ol_arrow_data *outer; // a reference to the data that this lies inside, or NULL
} ol_arrow_data;

// One reference to bitwise copies of the structs; the caller marks its own as released. `array`
// may be NULL.
OL_CHECKED ol_status ol_arrow_data_create(const struct ArrowSchema *schema,
                                          const struct ArrowArray *array, ol_arrow_data **data);

// One reference to data of a type within `outer`'s, with room for as many arrays and none yet.
OL_CHECKED ol_status ol_arrow_data_create_inside(ol_arrow_data *outer,
                                                 const struct ArrowSchema *schema,
                                                 ol_arrow_data **data);

// One reference to the stream's schema, with no arrays yet.
OL_CHECKED ol_status ol_arrow_data_open(struct ArrowArrayStream *stream, ol_arrow_data **data);

// Adds the arrays that are left. The GIL is released meanwhile, since the producer's other threads
// may need it.
OL_CHECKED ol_status ol_arrow_data_read(ol_arrow_data *data, struct ArrowArrayStream *stream);

static inline ol_arrow_data *ol_arrow_data_retain(ol_arrow_data *data) {
  atomic_fetch_add_explicit(&data->references, 1, memory_order_relaxed);
  return data;
}

// Takes NULL. Never waits for the GIL, which the producer's release may need.
void ol_arrow_data_release(ol_arrow_data *data);

// A read-only tensor on dense elements within the arrays, which it keeps alive.
OL_CHECKED ol_status ol_arrow_share(ol_arrow_data *data, const ol_strided *elements,
                                    ol_tensor **tensor);
