// Views of memory that the caller owns.
#pragma once

#include <cstdint>
#include <type_traits>

namespace xdcf {

using Code = std::int32_t;    // a user or an item; negative when unknown
using Domain = std::int16_t;  // a domain's place in the list of domains
using Offset = std::int64_t;  // a place among the ratings

template <class T>
struct Span {
  T* data = nullptr;
  Offset size = 0;

  T& operator[](Offset index) const { return data[index]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
  operator Span<const T>() const { return {data, size}; }
};

template <class Container>
auto span_of(Container& values) {
  return Span<std::remove_pointer_t<decltype(values.data())>>{values.data(),
                                                              static_cast<Offset>(values.size())};
}

// Row-major and contiguous.
template <class T>
struct Matrix {
  T* data = nullptr;
  Offset rows = 0;
  Offset cols = 0;

  T* operator[](Offset row) const { return data + row * cols; }
  operator Matrix<const T>() const { return {data, rows, cols}; }
};

// The pattern of a sparse matrix in compressed rows.
struct Sparse {
  Span<const Offset> starts;
  Span<const Code> columns;

  Offset rows() const { return starts.size - 1; }
  Span<const Code> operator[](Offset row) const {
    return {columns.data + starts[row], starts[row + 1] - starts[row]};
  }
};

}  // namespace xdcf
