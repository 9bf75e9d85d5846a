// The shapes, dtypes and gradient of matmul.
#include "imperative/copy/copy.h"
#include "imperative/ops/blas.h"
#include "imperative/ops/broadcast.h"
#include "imperative/ops/dtypes.h"
#include "imperative/ops/products.h"

#include <onloan/network.h>
#include <onloan/view.h>

// A tensor as a batch of matrices, where a vector stands for one row or one column.
typedef struct matrices {
  ol_strided batch;
  int64_t rows, columns;
  ol_matrix matrix;
} matrices;

static matrices matrices_of(const ol_tensor *tensor, bool has_rows, bool has_columns) {
  matrices m = {ol_elements(tensor), 1, 1, {tensor->data, 1, 1}};
  const int shift = __builtin_ctz((unsigned)ol_itemsize(tensor));
  if (has_columns) m.columns = tensor->shape[--m.batch.ndim];
  if (m.columns > 1) m.matrix.column_step = m.batch.strides[m.batch.ndim] >> shift;
  if (has_rows) m.rows = tensor->shape[--m.batch.ndim];
  if (m.rows > 1) m.matrix.row_step = m.batch.strides[m.batch.ndim] >> shift;
  return m;
}

static matrices left_matrices(const ol_tensor *a) { return matrices_of(a, a->ndim > 1, true); }
static matrices right_matrices(const ol_tensor *b) { return matrices_of(b, true, b->ndim > 1); }

static OL_COLD ol_status refuse_shapes(const ol_tensor *a, const ol_tensor *b, const char *reason) {
  return ol_fail(OL_ERROR_VALUE, "matmul: shapes %s and %s %s",
                 ol_shape_text(a->ndim, a->shape).text, ol_shape_text(b->ndim, b->shape).text,
                 reason);
}

static ol_status find_shape(const ol_tensor *a, const ol_tensor *b, int *ndim, int64_t *shape) {
  if (!a->ndim || !b->ndim) return refuse_shapes(a, b, "include a scalar; use * to scale");
  const matrices left = left_matrices(a), right = right_matrices(b);
  if (left.columns != right.rows) return refuse_shapes(a, b, "differ in their inner lengths");
  if (!ol_broadcast_shapes(left.batch.ndim, a->shape, right.batch.ndim, b->shape, shape))
    return refuse_shapes(a, b, "have batch axes that can't be broadcast together");
  *ndim = OL_MAX(left.batch.ndim, right.batch.ndim);
  if (a->ndim > 1) shape[(*ndim)++] = left.rows;
  if (b->ndim > 1) shape[(*ndim)++] = right.columns;
  return OL_OK;
}

// Merges a batch axis into the rows of `a` and `c` where the strides allow it.
static void describe(const ol_tensor *c, const ol_tensor *a, const ol_tensor *b,
                     ol_product *product, ol_iterator *batch) {
  const matrices out = matrices_of(c, a->ndim > 1, b->ndim > 1);
  const matrices left = left_matrices(a), right = right_matrices(b);
  *product =
      (ol_product){out.rows, out.columns, left.columns, left.matrix, right.matrix, out.matrix};
  ol_iterator_init(batch, 3, (ol_strided[]){out.batch, left.batch, right.batch});
  const ol_axis inner = batch->axes[0];
  const int64_t size = ol_itemsize(c);
  if (inner.length == 1 || inner.strides[2] != 0) return;
  if (out.rows == 1)
    product->a.row_step = inner.strides[1] / size;
  else if (inner.strides[1] != out.rows * left.matrix.row_step * size)
    return;
  product->c.row_step = out.columns;
  product->rows *= ol_iterator_take_axis(batch, 0).length;
}

// Integers wrap round, so the low bits of an unsigned product serve all narrower types.
static ol_dtype working_dtype(ol_dtype dtype, int64_t depth) {
  if (ol_dtypes[dtype].kind == OL_KIND_FLOAT) return ol_working_float(dtype);
  return ol_dtypes[dtype].size == 8 || depth > UINT32_MAX ? OL_UINT64 : OL_UINT32;
}

static bool has_bytes_of(ol_dtype dtype, ol_dtype working) {
  return dtype == working || (working == OL_UINT32 && dtype == OL_INT32) ||
         (working == OL_UINT64 && dtype == OL_INT64);
}

// The tensors that the product is done on. Each is the caller's, or else the one in `own`.
typedef struct operands {
  ol_dtype working;
  const ol_tensor *a, *b, *c;
  ol_tensor *own[3];
} operands;

static OL_COLD ol_status replace(operands *x, const ol_tensor **operand, const char *reason) {
  ol_tensor **own = &x->own[operand == &x->b];
  OL_TRY(ol_tensor_convert_unasked(*operand, x->working, ol_cpu_place(), reason, own));
  *operand = *own;
  return OL_OK;
}

static ol_status multiply(operands *x) {
  static const char *const for_dtype = "matmul computes in another dtype";
  static const char *const for_layout = "BLAS can't read these strides";
  if (!has_bytes_of(x->a->dtype, x->working)) OL_TRY(replace(x, &x->a, for_dtype));
  if (!has_bytes_of(x->b->dtype, x->working)) OL_TRY(replace(x, &x->b, for_dtype));
  ol_product p;
  ol_iterator batch;
  describe(x->c, x->a, x->b, &p, &batch);
  if (ol_product_wants_blas(x->working, &p)) {
    if (!x->own[0] && !ol_blas_can_read(p.a, p.rows, p.depth))
      OL_TRY(replace(x, &x->a, for_layout));
    if (!x->own[1] && !ol_blas_can_read(p.b, p.depth, p.columns))
      OL_TRY(replace(x, &x->b, for_layout));
    describe(x->c, x->a, x->b, &p, &batch);
  }
  OL_TRY(ol_pass_operands(2, (const ol_tensor *[]){x->a, x->b}));
  return ol_multiply_batch(x->working, &p, &batch);
}

static ol_status compute(const ol_tensor *out, const ol_tensor *a, const ol_tensor *b) {
  const int64_t depth = a->shape[a->ndim - 1];
  if (out->size == 0) return OL_OK;
  if (depth == 0) return ol_tensor_fill(out, OL_BOOL, &(bool){false});
  operands x = {working_dtype(out->dtype, depth), a, b, out};
  if (!has_bytes_of(out->dtype, x.working)) {
    OL_TRY(ol_create_result(x.working, out->ndim, out->shape, &x.own[2]));
    x.c = x.own[2];
  }
  const ol_status status = multiply(&x);
  if (status == OL_OK && x.own[2]) {
    const ol_strided to = ol_elements(out), from = ol_elements(x.c);
    ol_copy_elements(&to, &from);
  }
  for (size_t i = 0; i < OL_COUNT_OF(x.own); i++) ol_tensor_release(x.own[i]);
  return status;
}

// One factor of a gradient: `tensor`, which `m` describes, as matrices with the batch axes of the
// result. Those in `summed` join the depth, so that no product is kept for each of their indices.
static ol_status make_factor(const ol_tensor *tensor, matrices m, bool transposed, bool is_left,
                             const ol_strided *batch, uint64_t summed, ol_tensor **factor) {
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK], along[OL_MAX_RANK];
  ol_broadcast_strides(&m.batch, batch->ndim, batch->shape, along);
  const int64_t lengths[] = {m.rows, m.columns};
  const int64_t steps[] = {m.matrix.row_step, m.matrix.column_step};
  const int kept = batch->ndim - __builtin_popcountll(summed), ndim = batch->ndim + 2;
  int64_t depth = lengths[is_left != transposed];
  for (int axis = 0, next_kept = 0, next_summed = kept + is_left; axis < batch->ndim; axis++) {
    const int to = summed >> axis & 1 ? next_summed++ : next_kept++;
    shape[to] = batch->shape[axis];
    strides[to] = along[axis];
    if (summed >> axis & 1) depth *= shape[to];
  }
  const int places[] = {is_left ? kept : ndim - 2, ndim - 1};
  for (int i = 0; i < 2; i++) {
    shape[places[i]] = lengths[i != transposed];
    strides[places[i]] = steps[i != transposed] * ol_itemsize(tensor);
  }
  ol_tensor *view = NULL;
  OL_TRY(ol_tensor_restride(tensor, 0, ndim, shape, strides, summed ? &view : factor));
  if (!summed) return OL_OK;
  shape[kept + !is_left] = lengths[!is_left != transposed];
  shape[kept + is_left] = depth;
  const ol_status status = ol_tensor_reshape(view, kept + 2, shape, factor);
  ol_tensor_decref(view);
  return status;
}

// `g @ b.T` for the first input, and `a.T @ g` for the second.
static ol_status matmul_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const bool for_a = request->input == 0, is_matrix = request->ndim > 1;
  const ol_tensor *g = request->gradient, *other = request->saved[for_a];
  const matrices of_other = for_a ? right_matrices(other) : left_matrices(other);
  const matrices of_g = for_a ? matrices_of(g, is_matrix, other->ndim > 1)
                              : matrices_of(g, other->ndim > 1, is_matrix);
  const int lacking = of_g.batch.ndim - (is_matrix ? request->ndim - 2 : 0);
  uint64_t summed = 0;
  for (int axis = 0; axis < of_g.batch.ndim; axis++)
    if ((axis < lacking ? 1 : request->shape[axis - lacking]) != g->shape[axis])
      summed |= UINT64_C(1) << axis;
  ol_tensor *factors[2] = {0}, *product = NULL;
  ol_status status = make_factor(g, of_g, false, for_a, &of_g.batch, summed, &factors[!for_a]);
  if (status == OL_OK)
    status = make_factor(other, of_other, true, !for_a, &of_g.batch, summed, &factors[for_a]);
  if (status == OL_OK) status = ol_matmul(request->context, factors[0], factors[1], &product);
  ol_tensor_release(factors[0]);
  ol_tensor_release(factors[1]);
  if (status != OL_OK || (!summed && product->ndim == request->ndim))
    return ol_deliver(status, product, gradient);
  status = ol_tensor_reshape(product, request->ndim, request->shape, gradient);
  ol_tensor_decref(product);
  return status;
}

ol_status ol_matmul(const ol_context *context, const ol_tensor *a, const ol_tensor *b,
                    ol_tensor **result) {
  const ol_tensor *const inputs[] = {a, b};
  OL_TRY(ol_check_operands("matmul", 2, inputs));
  const ol_dtype dtype = ol_promote(a->dtype, b->dtype);
  OL_TRY(ol_require_real("matmul", dtype));
  int ndim = 0;
  int64_t shape[OL_MAX_RANK];
  OL_TRY(find_shape(a, b, &ndim, shape));
  ol_tensor *out = NULL;
  OL_TRY(ol_create_result(dtype, ndim, shape, &out));
  ol_status status = compute(out, a, b);
  if (status == OL_OK && ol_is_traced(context, 2, inputs)) {
    const ol_tensor *const saved[] = {ol_needs_gradient(b) ? a : NULL,
                                      ol_needs_gradient(a) ? b : NULL};
    const ol_operation operation = {"matmul", matmul_gradient, 2, inputs, 2, saved};
    status = ol_trace(context, &operation, out);
  }
  return ol_deliver(status, out, result);
}
