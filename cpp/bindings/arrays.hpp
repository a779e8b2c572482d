// Checked views of NumPy arrays. The core trusts its input, so every check is made here.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>

#include "core/base/dense.hpp"
#include "core/base/parallel.hpp"
#include "core/data/sorting.hpp"

namespace xdcf::bindings {

namespace py = pybind11;

// An input. NumPy copies it if it is strided or can be widened without loss.
template <class T>
using In = py::array_t<T, py::array::c_style>;

inline void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

inline void require_layout(const py::array& array, int dimensions) {
  require(array.ndim() == dimensions, "an array has the wrong number of dimensions");
  require(reinterpret_cast<std::uintptr_t>(array.data()) % array.itemsize() == 0,
          "an array is not aligned");
}

template <class T>
Span<const T> span(const In<T>& array, Offset size = -1) {
  require_layout(array, 1);
  require(size < 0 || array.size() == size, "arrays differ in length");
  return {array.data(), array.size()};
}

template <class T>
Matrix<const T> matrix(const In<T>& array, Offset rows = -1, Offset cols = -1) {
  require_layout(array, 2);
  require((rows < 0 || array.shape(0) == rows) && (cols < 0 || array.shape(1) == cols),
          "a matrix has the wrong shape");
  return {array.data(), array.shape(0), array.shape(1)};
}

// The array itself. A converted copy would lose what is written to it, and die before its view.
template <class T>
In<T> exactly(const py::handle& array) {
  require(py::isinstance<In<T>>(array), "an array must be contiguous and of the kernel's type");
  return py::reinterpret_borrow<In<T>>(array);
}

template <class T>
In<T> writable(const py::handle& array) {
  const In<T> exact = exactly<T>(array);
  require(exact.writeable(), "an output must be writable");
  return exact;
}

template <class T>
Span<T> out_span(const py::handle& array, Offset size = -1) {
  const Span<const T> view = span(writable<T>(array), size);
  return {const_cast<T*>(view.data), view.size};
}

template <class T>
Matrix<T> out_matrix(const py::handle& array, Offset rows = -1, Offset cols = -1) {
  const Matrix<const T> view = matrix(writable<T>(array), rows, cols);
  return {const_cast<T*>(view.data), view.rows, view.cols};
}

// Views of an object's attributes, which the object keeps alive.
template <class T>
Span<const T> span_field(const py::object& owner, const char* name, Offset size = -1) {
  return span(exactly<T>(owner.attr(name)), size);
}

template <class T>
Matrix<const T> matrix_field(const py::object& owner, const char* name, Offset rows = -1,
                             Offset cols = -1) {
  return matrix(exactly<T>(owner.attr(name)), rows, cols);
}

template <class T>
Matrix<T> padded(Matrix<T> values) {
  require(values.cols > 0 && values.cols % kRowUnit == 0,
          "a matrix's width is not a multiple of 8");
  return values;
}

template <class T>
void require_within(Span<const T> values, Offset lowest, Offset end) {
  if (values.size == 0) return;
  std::pair<T, T> range{values[0], values[0]};
  if constexpr (std::is_same_v<T, Code>) {
    range = range_of(values);  // the bindings are not vectorised
  } else {
    for (const T value : values)
      range = {std::min(range.first, value), std::max(range.second, value)};
  }
  require(range.first >= lowest && range.second < end, "a code is out of range");
}

// Codes in [0, count).
template <class T>
Span<const T> codes(const In<T>& array, Offset count, Offset size = -1) {
  const Span<const T> view = span(array, size);
  require_within(view, 0, count);
  return view;
}

// Codes in [0, count), or -1 for the unknown.
inline Span<const Code> codes_or_unknown(const In<Code>& array, Offset count, Offset size = -1) {
  const Span<const Code> view = span(array, size);
  require_within(view, -1, count);
  return view;
}

inline Sparse sparse(const In<Offset>& starts, const In<Code>& columns, Offset column_count) {
  const Sparse view{span(starts), codes(columns, column_count)};
  require(view.starts.size > 0 && view.starts[0] == 0 &&
              view.starts[view.rows()] == view.columns.size &&
              std::is_sorted(view.starts.begin(), view.starts.end()),
          "row starts must rise from 0 to the number of entries");
  return view;
}

// Runs work(workers) without the GIL. Ctrl-C stops it.
template <class Work>
auto run(int threads, Work&& work) {
  require(threads >= 1 && threads <= 1024, "threads must be between 1 and 1024");
  const Workers workers(threads, [] {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  const py::gil_scoped_release released;
  return work(workers);
}

}  // namespace xdcf::bindings
