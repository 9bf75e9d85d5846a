// Batches of matrix products: the choice between BLAS and the loops, and the split over threads.
#pragma once

#include "imperative/engine/iterator.h"
#include "imperative/ops/loops/products.h"

// Whether such a product is one for BLAS, if its operands are made readable.
bool ol_product_wants_blas(ol_dtype dtype, const ol_product *product);

// Does `product` at each index of `batch`, whose operands give the data of c, a and b. `c` is in C
// order, and the dtype is one that the loops have. Passes no gate. Large work releases the GIL
// and uses threads.
OL_CHECKED ol_status ol_multiply_batch(ol_dtype dtype, const ol_product *product,
                                       const ol_iterator *batch);
