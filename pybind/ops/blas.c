// Lends NumPy's BLAS to the operators, through the inner loops of np.matmul.
#include "pybind/ops/network.h"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

#include "imperative/ops/blas.h"
#include "memory/core/hooks.h"

static struct {
  PyUFuncGenericFunction function;
  void *data;
} loops[2]; // for float32 and float64

// With operands that BLAS can read, the loop allocates nothing and calls no Python.
static bool multiply_matrices(const ol_product *p, size_t itemsize) {
  const npy_intp size = (npy_intp)itemsize, lengths[] = {1, p->rows, p->depth, p->columns};
  const ol_matrix matrices[] = {p->a, p->b, p->c};
  char *data[3];
  npy_intp steps[9] = {0}; // between products, then between each matrix's rows and its columns
  for (int k = 0; k < 3; k++) {
    data[k] = matrices[k].data;
    steps[3 + 2 * k] = matrices[k].row_step * size;
    steps[4 + 2 * k] = matrices[k].column_step * size;
  }
  const int which = itemsize == sizeof(double);
  loops[which].function(data, lengths, steps, loops[which].data);
  return true;
}

static PyObject *close_blas(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored)) {
  ol_blas_close();
  Py_RETURN_NONE;
}

int ol_py_use_numpy_blas(PyObject *Py_UNUSED(module)) {
  PyObject *matmul = ol_py_import("numpy", "matmul");
  if (!matmul) return -1;
  // Tracing tools may have put a plain function in its place.
  const bool is_ufunc = strcmp(Py_TYPE(matmul)->tp_name, "numpy.ufunc") == 0;
  const PyUFuncObject *ufunc = (PyUFuncObject *)matmul;
  for (int i = 0; is_ufunc && i < ufunc->ntypes; i++) {
    const char type = ufunc->types[i * ufunc->nargs];
    if (type != NPY_FLOAT && type != NPY_DOUBLE) continue;
    loops[type == NPY_DOUBLE].function = ufunc->functions[i];
    loops[type == NPY_DOUBLE].data = ufunc->data ? ufunc->data[i] : NULL;
  }
  Py_DECREF(matmul);
  if (loops[0].function && loops[1].function) ol_hooks.multiply_matrices = multiply_matrices;

  static PyMethodDef exit_hook = {"close_blas", close_blas, METH_NOARGS, NULL};
  return ol_py_at_exit(&exit_hook);
}
