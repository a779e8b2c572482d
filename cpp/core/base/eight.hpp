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

// Eight numbers that add up to the product of two vectors of small whole numbers.
template <int kSize>
inline Eight byte_products(const std::int8_t* a, const std::int16_t* b) {
#if defined(__AVX2__)
  __m256i sums = _mm256_setzero_si256();
  for (int at = 0; at < kSize; at += 16) {
    const __m256i widened = _mm256_cvtepi8_epi16(load<__m128i>(a + at));
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(widened, load<__m256i>(b + at)));
  }
  return (Eight)_mm256_cvtepi32_ps(sums);
#else
  std::int32_t sum = 0;
  for (int at = 0; at < kSize; ++at) sum += a[at] * b[at];
  return Eight{float(sum)};
#endif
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

// The next `8 * kParts` columns of `times_matrix`. Eight sums keep two multiply-add units busy.
template <int kParts>
void times_columns(const float* x, const float* m, Offset stride, int rows, float* out) {
  Eight sums[kParts] = {};
  for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 8
    for (int part = 0; part < kParts; ++part)
      sums[part] += x[row] * load8(m + row * stride + 8 * part);
  }
#pragma GCC unroll 8
  for (int part = 0; part < kParts; ++part) store(out + 8 * part, sums[part]);
}

// out = x' m for the first `rows` rows and `width` columns of m.
inline void times_matrix(const float* x, const float* m, Offset stride, int rows, int width,
                         float* out) {
  int at = 0;
  for (; at + 64 <= width; at += 64) times_columns<8>(x, m + at, stride, rows, out + at);
  for (; at + 32 <= width; at += 32) times_columns<4>(x, m + at, stride, rows, out + at);
  for (; at < width; at += 8) times_columns<1>(x, m + at, stride, rows, out + at);
}

}  // namespace xdcf
