// Work that a test holds open, and that ends exactly when the test's thread begins to wait.
#ifndef OL_TESTS_HELD_WORK_H
#define OL_TESTS_HELD_WORK_H

#include "tests/support/suite.h"

#include <onloan/pending.h>

// A vector of int32, large enough for its copies to be queued.
enum { LENGTH = 1 << 15 };
ol_tensor *create_vector(int32_t value);

// Registers work on one tensor.
ol_work *hold(const ol_tensor *tensor, ol_access_mode mode);

// Does the work that `hold` registered on a whole vector, and finishes it.
void write_and_finish(ol_work *work, int32_t value);

// Waits, and tells whether every element has this value.
bool holds(const ol_tensor *vector, int32_t value);

// Runs `action` once, when the calling thread next has to wait. NULL cancels.
void on_next_wait(void (*action)(void *context), void *context);

// Whether a use of the tensor in `mode` waits for `work`, which is finished either way.
bool waits_for(ol_work *work, const ol_tensor *tensor, ol_access_mode mode);

#endif
