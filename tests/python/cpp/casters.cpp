// One module, built with nanobind and with pybind11, for what their examples don't show.
#ifdef WITH_PYBIND11
#include <onloan/pybind11.hpp>
#include <pybind11/stl.h>
namespace library = pybind11;
#define MODULE PYBIND11_MODULE(casters_pybind11, module, pybind11::mod_gil_not_used())
#define INIT onloan::init_pybind11
#else
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>
#include <onloan/nanobind.hpp>
namespace library = nanobind;
#define MODULE NB_MODULE(casters_nanobind, module)
#define INIT onloan::init_nanobind
#endif

#include <thread>

using onloan::Tensor;
using Matrix = Tensor<const float, 2, onloan::Order::c>;

static PyObject *as_ndarray(PyObject *, PyObject *value) {
  return onloan::translate_exceptions([&] {
    if (value == Py_None) throw std::out_of_range("not an onloan error");
    return onloan::to_ndarray(onloan::from_python<Tensor<float, 1>>(value));
  });
}

MODULE {
  INIT();
  module.def("matrix", [](Matrix matrix) { return matrix; });
  module.def("strict", [](Matrix matrix) { return matrix; }, library::arg().noconvert());
  module.def("overloaded", [](const Tensor<const double, 1> &) { return "float64 vector"; });
  module.def("overloaded", [](const Tensor<const float, 1> &) { return "float32 vector"; });
  module.def("overloaded", [](const Matrix &) { return "matrix"; });
  module.def("integers_first", [](const Tensor<const int64_t> &) { return "int64"; });
  module.def("integers_first", [](const Tensor<const double> &) { return "float64"; });
  module.def("floats_first", [](const Tensor<const float> &) { return "float32"; });
  module.def("floats_first", [](const Tensor<const int64_t> &) { return "int64"; });
  module.def("explained", [](onloan::Explained<Tensor<int32_t, 1>> vector) { return vector; });
  module.def("frozen", [](onloan::Frozen<Matrix> matrix) -> Tensor<> { return matrix; });
  module.def("first", [](const onloan::ForCall<onloan::Constant<Matrix>> &matrix) {
    return matrix.read()(0, 0);
  });
  module.def(
      "optional", [](const std::optional<Tensor<>> &tensor) { return tensor.value_or(Tensor<>()); },
      library::arg().none());
  module.def("many", [](std::vector<Tensor<const int16_t, 12>> tensors) { return tensors; });
  module.def("fail", [](int status) { throw onloan::Error(ol_status(status), "100% wrong"); });
  module.def("exact",
             [](library::handle value) { return onloan::from_python<Matrix>(value.ptr()); });
  module.def("drop_in_thread", [](library::handle make) {
    auto tensor = onloan::from_python<Tensor<>>(make().ptr());
    std::thread([&] { tensor = {}; }).join(); // with the GIL held
  });
  static PyMethodDef direct[] = {{"as_ndarray", as_ndarray, METH_O, nullptr}, {}};
  PyModule_AddFunctions(module.ptr(), direct);
}
