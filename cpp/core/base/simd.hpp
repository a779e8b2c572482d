// Vectors as wide as the instruction set that this file is compiled for. Include it from the
// core's sources only: the bindings are compiled once, for the baseline.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace xdcf {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr std::int64_t round_up(std::int64_t count, std::int64_t unit = kLanes) {
  return (count + unit - 1) / unit * unit;
}

inline Floats splat(float value) { return value - Floats{}; }

template <class Vector = Floats, class T>
Vector load(const T* from) {
  Vector values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

template <class Vector, class T>
void store(T* to, Vector values) {
  std::memcpy(to, &values, sizeof values);
}

inline Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
inline Floats vmax(Floats a, Floats b) { return a > b ? a : b; }
inline Floats vmin(Floats a, Floats b) { return a < b ? a : b; }
inline Floats vabs(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

// NaN becomes `low`.
inline Floats vclamp(Floats x, float low, float high) {
  return vmin(vmax(x, splat(low)), splat(high));
}

inline Floats vsqrt(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

inline float sum(Floats values) {
  using Four = float __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  std::memcpy(parts, &values, sizeof values);
  for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
  const Four pairs = parts[0] + Four{parts[0][2], parts[0][3], parts[0][2], parts[0][3]};
  return pairs[0] + pairs[1];
}

template <int kFirst, class Vector, int... kLane>
Vector every_other(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
  return Vector{(2 * kLane < kLanes ? a : b)[(2 * kLane + kFirst) % kLanes]...};
}

// The sums of adjacent lanes: those of `a`, and then those of `b`.
template <class Vector>
Vector add_pairs(Vector a, Vector b) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>{};
  return every_other<0>(a, b, lanes) + every_other<1>(a, b, lanes);
}

// Takes term(first) and the next kCount - 1 vectors as one row of numbers, and gives the sum of
// each kCount of them. That costs a fraction of a `sum` for each.
template <int kCount, class Term>
__attribute__((always_inline)) inline auto sums_of(const Term& term, int first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return add_pairs(sums_of<kCount / 2>(term, first),
                     sums_of<kCount / 2>(term, first + kCount / 2));
  }
}

// Numbers that add up to the product of two vectors of small whole numbers.
template <int kSize>
inline Ints byte_products(const std::int8_t* a, const std::int16_t* b) {
  Ints sums{};
#if defined(__AVX512F__)
  for (int at = 0; at < kSize; at += 32)
    sums +=
        (Ints)_mm512_madd_epi16(_mm512_cvtepi8_epi16(load<__m256i>(a + at)), load<__m512i>(b + at));
#elif defined(__AVX2__)
  for (int at = 0; at < kSize; at += 16)
    sums +=
        (Ints)_mm256_madd_epi16(_mm256_cvtepi8_epi16(load<__m128i>(a + at)), load<__m256i>(b + at));
#else
  std::int32_t total = 0;
  for (int at = 0; at < kSize; ++at) total += a[at] * b[at];
  sums[0] = total;
#endif
  return sums;
}

// One bit for each lane of a comparison that holds.
inline unsigned lanes_where(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#elif defined(__SSE2__)
  return _mm_movemask_ps((__m128)mask);
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= (mask[lane] & 1u) << lane;
  return bits;
#endif
}

inline int count_where(Ints mask) {
  const unsigned bits = lanes_where(mask);
  return kLanes > 4 ? __builtin_popcount(bits) : 0x4332322132212110 >> 4 * bits & 7;
}

// Writes `first` plus the number of each lane that holds, and returns their end. It may write a
// whole vector.
inline std::int32_t* append_where(Ints mask, std::int32_t first, std::int32_t* out) {
#if defined(__AVX512F__)
  store(out, _mm512_maskz_compress_epi32(lanes_where(mask), (__m512i)(first + lane_numbers())));
  return out + count_where(mask);
#else
  for (unsigned hits = lanes_where(mask); hits != 0; hits &= hits - 1)
    *out++ = first + __builtin_ctz(hits);
  return out;
#endif
}

// Within 4e-6 of exp(x), relatively, for |x| <= 87. The caller keeps x in that range.
inline Floats vexp(Floats x) {
  constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves the nearest integer
  const Floats shifted = x * 1.44269504f + kRounder;
  const Floats r = x - (shifted - kRounder) * 0.693147181f;
  const Floats r2 = r * r;
  const Floats series =
      (1.0f + r) + r2 * ((0.49999f + r * 0.166665f) + r2 * (0.041917f + r * 0.008369f));
  return (Floats)((Bits)series + ((Bits)shifted << 23));
}

// Within 1e-6 of log(x) for positive, normal x.
inline Floats vlog(Floats x) {
  const Ints exponent = ((Ints)x - 0x3f3504f3) >> 23;  // leaves a mantissa in [0.707, 1.414)
  const Floats mantissa = (Floats)((Bits)x - ((Bits)exponent << 23));
  const Floats s = (mantissa - 1.0f) / (mantissa + 1.0f);
  const Floats s2 = s * s;
  const Floats atanh = s * (1.0f + s2 * (1.0f / 3 + s2 * (1.0f / 5 + s2 * (1.0f / 7))));
  return to_floats(exponent) * 0.693147181f + 2.0f * atanh;
}

inline float dot(const float* a, const float* b, std::int64_t size) {
  Floats products{};
  std::int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) products += load(a + at) * load(b + at);
  float total = sum(products);
  for (; at < size; ++at) total += a[at] * b[at];
  return total;
}

}  // namespace xdcf
