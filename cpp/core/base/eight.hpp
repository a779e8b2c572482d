// Arithmetic along short rows, eight floats at a time on every instruction set.
#pragma once

#include "core/base/dense.hpp"
#include "core/base/simd.hpp"

namespace xdcf {

using Eight = float __attribute__((vector_size(4 * kRowUnit)));

inline Eight load8(const float* from) { return load<Eight>(from); }

inline float sum8(Eight values) {
  using Four = float __attribute__((vector_size(16)));
  const Four half = Four{values[0], values[1], values[2], values[3]} +
                    Four{values[4], values[5], values[6], values[7]};
  const Four pairs = half + Four{half[2], half[3], half[2], half[3]};
  return pairs[0] + pairs[1];
}

inline float dot8(const float* a, const float* b, int width) {
  Eight products{};
  for (int at = 0; at < width; at += 8) products += load8(a + at) * load8(b + at);
  return sum8(products);
}

// Calls body(part, rank) with the widest vector that divides a row. The usual ranks are constants,
// so that a row of sums can stay in registers.
template <class Body>
inline void with_rank(int rank, const Body& body) {
  if (rank == 128) return body(Floats{}, std::integral_constant<int, 128>{});
  if (rank == 64) return body(Floats{}, std::integral_constant<int, 64>{});
  body(Eight{}, rank);
}

template <class Part>
constexpr int kWidth = sizeof(Part) / sizeof(float);

template <class Part>
inline float sum_of(Part values) {
  if constexpr (kWidth<Part> == 8)
    return sum8(values);
  else
    return sum(values);
}

// Calls a row into the cache, a line of sixteen floats at a time.
inline void prefetch_row(const float* row, int width) {
  for (int at = 0; at < width; at += 16) __builtin_prefetch(row + at);
}

// to += scale * from
inline void add_scaled(float* to, float scale, const float* from, int width) {
  for (int at = 0; at < width; at += 8) store(to + at, load8(to + at) + scale * load8(from + at));
}

// Adds a' b over `count` rows to an 8 x 8 tile, which stays in registers meanwhile.
inline void add_tile(const float* a, Offset a_stride, const float* b, Offset b_stride, Offset count,
                     float* tile, Offset tile_stride) {
  Eight sums[8];
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) sums[row] = load8(tile + row * tile_stride);
  for (Offset at = 0; at < count; ++at, a += a_stride, b += b_stride) {
    const Eight right = load8(b);
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row) sums[row] += a[row] * right;
  }
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) store(tile + row * tile_stride, sums[row]);
}

// The next kColumns of `times_matrix`. Eight sums keep two multiply-add units busy.
template <class Part, int kColumns>
void times_columns(const float* x, const float* m, Offset stride, int rows, float* out) {
  constexpr int kStep = kWidth<Part>, kParts = kColumns / kStep;
  Part sums[kParts] = {};
  for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 16
    for (int part = 0; part < kParts; ++part)
      sums[part] += x[row] * load<Part>(m + row * stride + kStep * part);
  }
#pragma GCC unroll 16
  for (int part = 0; part < kParts; ++part) store(out + kStep * part, sums[part]);
}

// out = x' m for the first `rows` rows and `width` columns of m.
inline void times_matrix(const float* x, const float* m, Offset stride, int rows, int width,
                         float* out) {
  int at = 0;
  for (; at + 8 * kLanes <= width; at += 8 * kLanes)
    times_columns<Floats, 8 * kLanes>(x, m + at, stride, rows, out + at);
  for (; at + 4 * kLanes <= width; at += 4 * kLanes)
    times_columns<Floats, 4 * kLanes>(x, m + at, stride, rows, out + at);
  for (; at + 32 <= width; at += 32) times_columns<Eight, 32>(x, m + at, stride, rows, out + at);
  for (; at < width; at += 8) times_columns<Eight, 8>(x, m + at, stride, rows, out + at);
}

}  // namespace xdcf
