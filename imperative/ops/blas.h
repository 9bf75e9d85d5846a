// Products on a BLAS: the runtime's if it has one, and otherwise the CBLAS that the program links.
#pragma once

#include "imperative/ops/loops/products.h"

// Whether there is one, and the calling thread has the stack for it.
bool ol_blas_is_usable(void);

// Whether BLAS can read such a matrix where it lies.
bool ol_blas_can_read(ol_matrix matrix, int64_t rows, int64_t columns);

// Multiplies float32 or float64 matrices that it can read, on BLAS's own threads. Any thread.
// Returns false, with nothing done, once BLAS is closed.
bool ol_blas_multiply(ol_dtype dtype, const ol_product *product);

// Waits for the calls under way, and admits no more. BLAS frees its buffers as the process exits,
// so a runtime whose threads outlive it calls this first. It is no handler for C's atexit, since
// OpenBLAS calls exit from inside a product when memory runs out.
void ol_blas_close(void);
