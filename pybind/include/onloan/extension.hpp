// The header for Python extensions in C++17: <onloan/tensor.hpp>, and its conversions to and from
// Python, which need the GIL. Call onloan::import_runtime once, while the module initialises.
#ifndef ONLOAN_EXTENSION_HPP
#define ONLOAN_EXTENSION_HPP

#include <onloan/extension.h>
#include <onloan/tensor.hpp>

#include <exception>
#include <new>

namespace onloan {
namespace detail {

template <class T> T *or_throw(T *result) {
  if (!result) throw Error(OL_ERROR_HOST, "a Python exception is set");
  return result;
}

template <class Wanted> inline constexpr unsigned flags_of = 0;

// Beside the OL_BORROW flags, for the casters alone.
inline constexpr unsigned explains = 1U << 31;

} // namespace detail

// A Tensor that is taken from Python with OL_BORROW flags. The aliases nest.
template <class Base, unsigned Flags> struct Borrowed : Base {
  static Borrowed steal_unchecked(ol_tensor *tensor) noexcept {
    return {Base::steal_unchecked(tensor)};
  }
};

template <class Base> using Frozen = Borrowed<Base, OL_BORROW_FROZEN>;
template <class Base> using Constant = Borrowed<Base, OL_BORROW_CONSTANT>;
template <class Base> using ForCall = Borrowed<Base, OL_BORROW_FOR_CALL>;
// A parameter that raises onloan's reason for any refusal, so that no later overload is tried.
template <class Base> using Explained = Borrowed<Base, detail::explains>;

namespace detail {

template <class Base, unsigned Flags>
inline constexpr unsigned flags_of<Borrowed<Base, Flags>> = Flags | flags_of<Base>;

} // namespace detail

// Static, since it sets this extension's own table.
static inline void import_runtime() {
  if (ol_import_runtime() < 0) throw Error(OL_ERROR_HOST, "onloan can't be imported");
}

// Anything that to_variable takes, as the given Tensor type. A writable type never copies.
template <class Wanted> Wanted from_python(PyObject *value, ol_copy_rule copy = OL_COPY_IF_NEEDED) {
  const ol_requirements wanted = Wanted::requirements(copy);
  constexpr unsigned flags = detail::flags_of<Wanted> & ~detail::explains;
  return Wanted::steal_unchecked(
      detail::or_throw(ol_tensor_from_python_with(value, &wanted, flags)));
}

// New references to objects on the tensor's memory.
template <class T, int Rank, Order order>
PyObject *to_variable(const Tensor<T, Rank, order> &tensor) {
  return detail::or_throw(ol_tensor_to_variable(tensor.get()));
}
template <class T, int Rank, Order order>
PyObject *to_ndarray(const Tensor<T, Rank, order> &tensor) {
  return detail::or_throw(ol_tensor_to_ndarray(tensor.get()));
}

// Sets the exception that onloan's own functions raise for the error, and returns null.
inline PyObject *set_python_error(const Error &error) noexcept {
  if (error.status() == OL_ERROR_HOST && PyErr_Occurred()) return nullptr;
  ol_set_error("%s", error.what());
  return ol_python_raise(error.status());
}

// For a function that CPython calls directly: `body()`, or null with the exception that it threw.
template <class Body> PyObject *translate_exceptions(Body &&body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error &error) {
    return set_python_error(error);
  } catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
  } catch (const std::exception &error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

// What the casters for nanobind and pybind11 share.
namespace detail {

// Rethrows any other exception, for the next translator.
inline void translate(const std::exception_ptr &exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error &error) {
    set_python_error(error);
  }
}

inline bool is_mismatch() noexcept {
  return PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError) ||
         PyErr_ExceptionMatches(PyExc_OverflowError) || PyErr_ExceptionMatches(PyExc_BufferError);
}

// Whether the value is an array that no Tensor of any dtype, rank or order would take.
inline bool fits_no_tensor(PyObject *value, unsigned flags) noexcept {
  if (!PyObject_HasAttrString(value, "__dlpack__")) return false;
  ol_requirements any = ol_any_tensor();
  any.any_place = true;
  ol_tensor *tensor = ol_tensor_from_python_with(value, &any, flags | OL_BORROW_FOR_CALL);
  ol_tensor_release(tensor);
  PyErr_Clear();
  return !tensor;
}

// The libraries give a caster no way to add to their own TypeError, and an exception ends their
// search for an overload. So the pending one is kept, as a TypeError, only if that search is over.
inline void explain_or_pass(PyObject *value, unsigned flags) noexcept {
  PyObject *type = nullptr, *reason = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &reason, &traceback);
  PyErr_NormalizeException(&type, &reason, &traceback);
  if ((flags & explains) || fits_no_tensor(value, flags))
    PyErr_Format(PyExc_TypeError, "can't take this %s as a tensor: %S", Py_TYPE(value)->tp_name,
                 reason);
  Py_XDECREF(type);
  Py_XDECREF(reason);
  Py_XDECREF(traceback);
}

// A null result with no exception set means that another overload may take the value.
template <class Wanted> Wanted load(PyObject *value, bool may_copy) noexcept {
  static constexpr ol_requirements shared = Wanted::requirements(OL_COPY_NEVER);
  static constexpr ol_requirements converted = Wanted::requirements(OL_COPY_IF_NEEDED);
  constexpr unsigned flags = (flags_of<Wanted> & ~explains) | OL_BORROW_EXACT;
  ol_tensor *tensor = ol_tensor_from_python_with(value, may_copy ? &converted : &shared, flags);
  if (!tensor && is_mismatch()) may_copy ? explain_or_pass(value, flags_of<Wanted>) : PyErr_Clear();
  return Wanted::steal_unchecked(tensor);
}

inline PyObject *to_variable_or_none(ol_tensor *tensor) noexcept {
  return tensor ? ol_tensor_to_variable(tensor) : Py_NewRef(Py_None);
}

template <std::size_t Capacity> struct Text {
  char characters[Capacity] = {};
  std::size_t length = 0;

  constexpr void append(const char *words) {
    while (*words) characters[length++] = *words++;
  }
};

#define OL_DTYPE_NAME(enumerator, name, ...) name,
inline constexpr const char *dtype_names[] = {OL_DTYPE_TABLE(OL_DTYPE_NAME)};
#undef OL_DTYPE_NAME

template <std::size_t Capacity>
constexpr Text<Capacity> describe(ol_requirements wanted, bool is_result) {
  Text<Capacity> text;
  text.append("typing.Annotated[");
  text.append(is_result ? "onloan.Variable, \"" : "numpy.typing.ArrayLike, \"");
  text.append(wanted.dtype == OL_DTYPE_ANY ? "any dtype" : dtype_names[wanted.dtype]);
  if (wanted.ndim != any_rank) {
    const char digits[] = {static_cast<char>('0' + wanted.ndim / 10),
                           static_cast<char>('0' + wanted.ndim % 10), '\0'};
    text.append(", rank ");
    text.append(digits + (wanted.ndim < 10));
  }
  if (wanted.c_order) text.append(", C order");
  if (wanted.writable) text.append(", writable");
  text.append("\"]");
  return text;
}

// For signatures. Binding libraries take it as an array of exactly its length.
template <class Wanted, bool is_result> struct Annotation {
  static constexpr ol_requirements wanted = Wanted::requirements(OL_COPY_NEVER);
  static constexpr auto text =
      describe<describe<128>(wanted, is_result).length + 1>(wanted, is_result);
};

template <class Wanted> constexpr const auto &parameter_name() {
  return Annotation<Wanted, false>::text.characters;
}
template <class Wanted> constexpr const auto &result_name() {
  return Annotation<Wanted, true>::text.characters;
}

} // namespace detail
} // namespace onloan

#endif
