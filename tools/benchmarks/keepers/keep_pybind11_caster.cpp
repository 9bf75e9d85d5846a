// keep_pybind11.cpp with onloan's caster.
#include <onloan/pybind11.hpp>

using Matrix = onloan::Tensor<const float, 2, onloan::Order::c>;

PYBIND11_MODULE(keep_pybind11_caster, module) {
  onloan::init_pybind11();
  static Matrix *kept = new Matrix; // never destroyed, like its peer's
  module.def("keep", [](Matrix matrix) { *kept = std::move(matrix); });
  module.def("address", [] {
    const auto values = kept->read();
    return reinterpret_cast<uintptr_t>(values.data());
  });
}
