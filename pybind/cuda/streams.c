#include "pybind/cuda/streams.h"

#include "pybind/peers/types.h"

#include "memory/cuda/streams.h"

static const DLPackExchangeAPI *_Atomic torch_table;
static _Atomic bool has_looked_at_torch;

static ol_cu_stream current_stream(int device) {
  void *stream = NULL;
  return torch_table->current_work_stream(kDLCUDA, device, &stream) == 0 ? stream : NULL;
}

static bool is_imported(const char *module) {
  return PyDict_GetItemString(PyImport_GetModuleDict(), module) != NULL;
}

// A torch that is built for the CPU or for ROCm has no CUDA streams, and an old one has no table.
static int look_at_torch(void) {
  const int has_cuda = ol_py_has_truth(ol_py_import("torch.version", "cuda"), true);
  PyObject *type = has_cuda > 0 ? ol_py_import("torch", "Tensor") : NULL;
  if (!type && has_cuda) return -1;
  const DLPackExchangeAPI *table =
      type ? ol_py_exchange_table(ol_py_inspect_type((PyTypeObject *)type)) : NULL;
  Py_XDECREF(type);
  if (table && table->current_work_stream) {
    torch_table = table;
    ol_framework_stream = current_stream;
  }
  has_looked_at_torch = true;
  return 0;
}

// An export isn't told who takes it, and CuPy's arrays follow a current stream of CuPy's own.
int ol_py_find_framework(ol_place place) {
  if (place.kind != OL_PLACE_CUDA) return 0;
  if (!ol_framework_has_rivals && is_imported("cupy")) ol_framework_has_rivals = true;
  return has_looked_at_torch || !is_imported("torch.cuda") ? 0 : look_at_torch();
}

int ol_py_follow_import(const ol_tensor *view, const DLPackExchangeAPI *table) {
  const ol_place place = view->allocation->place;
  if (ol_py_find_framework(place) < 0) return -1;
  if (place.kind == OL_PLACE_CUDA && table == torch_table) ol_follow_import(view->allocation);
  return 0;
}
