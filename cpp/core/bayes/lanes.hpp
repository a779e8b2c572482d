// Work on kLanes rows at once, one in each lane: moving them there, random numbers and Cholesky.
#pragma once

#include <algorithm>
#include <vector>

#include "core/base/eight.hpp"
#include "core/base/random.hpp"

namespace xdcf::bayes {

// Copies an 8 x 8 block, transposed. `from` and `to` give the address of each of its rows.
template <class From, class To>
inline void transpose8(From from, To to) {
#if defined(__AVX2__)
  __m256 pairs[8], fours[8];
  for (int at = 0; at < 8; at += 2) {
    pairs[at] = _mm256_unpacklo_ps(load8(from(at)), load8(from(at + 1)));
    pairs[at + 1] = _mm256_unpackhi_ps(load8(from(at)), load8(from(at + 1)));
  }
  for (int at = 0; at < 4; ++at) {
    const int first = at / 2 * 4 + at % 2;
    fours[2 * at] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    fours[2 * at + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
  }
  for (int at = 0; at < 4; ++at) {
    store(to(at), _mm256_permute2f128_ps(fours[at], fours[at + 4], 0x20));
    store(to(at + 4), _mm256_permute2f128_ps(fours[at], fours[at + 4], 0x31));
  }
#else
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) to(column)[row] = from(row)[column];
  }
#endif
}

// out[k][lane] = rows[lane][k], for k below `width`. Lanes from `count` on repeat the last row.
inline void to_lanes(const float* rows, Offset stride, int count, int width, Floats* out) {
  const auto row = [&](int lane) { return rows + std::min(lane, count - 1) * stride; };
  for (int k = 0; k < width; k += 8) {
    if constexpr (kLanes < 8) {
      for (int at = 0; at < 8 * kLanes; ++at) out[k + at % 8][at / 8] = row(at / 8)[k + at % 8];
    } else {
      for (int lane = 0; lane < kLanes; lane += 8) {
        transpose8([&](int at) { return row(lane + at) + k; },
                   [&](int at) { return reinterpret_cast<float*>(out + k + at) + lane; });
      }
    }
  }
}

// The reverse, into a matrix of kLanes rows of `width`.
inline void from_lanes(const Floats* values, int width, float* rows) {
  for (int k = 0; k < width; k += 8) {
    if constexpr (kLanes < 8) {
      for (int at = 0; at < 8 * kLanes; ++at)
        rows[at / 8 * width + k + at % 8] = values[k + at % 8][at / 8];
    } else {
      for (int lane = 0; lane < kLanes; lane += 8) {
        transpose8([&](int at) { return reinterpret_cast<const float*>(values + k + at) + lane; },
                   [&](int at) { return rows + (lane + at) * width + k; });
      }
    }
  }
}

// Uniform numbers as a hash of a row and a counter, so that none depends on its lane or thread.
class LaneRandom {
 public:
  explicit LaneRandom(Random seeds) : first_key_(seeds.next()), second_key_(seeds.next()) {}

  // Never 0 or 1.
  Floats uniform(Ints rows, Ints counters) const {
    const Bits bits = mix(mix((Bits)rows + first_key_) ^ mix((Bits)counters + second_key_));
    return (to_floats((Ints)(bits >> 9)) + 0.5f) * 0x1p-23f;
  }

 private:
  // The finaliser of MurmurHash3.
  static Bits mix(Bits bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6b;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35;
    return bits ^ (bits >> 16);
  }

  std::uint32_t first_key_, second_key_;
};

// Solves one system A x = b in each lane, by Cholesky factorisation.
class LaneSolver {
 public:
  explicit LaneSolver(int size) : size_(size), lower_(size * (size + 1) / 2) {}

  // A's lower triangle, which `solve` overwrites.
  Floats* row(int i) { return lower_.data() + i * (i + 1) / 2; }

  // Turns b into A^-1 b, and standard normal `noise` into a draw from N(0, A^-1).
  void solve(Floats* b, Floats* noise) {
    for (int j = 0; j < size_; ++j) {
      Floats* top = row(j);
      Floats pivot = top[j], right = b[j];
      for (int k = 0; k < j; ++k) pivot -= top[k] * top[k], right -= top[k] * b[k];
      // The diagonal keeps reciprocals. The floor only catches rounding in a near-singular system.
      const Floats inverse = top[j] = 1 / vsqrt(vmax(pivot, 1e-6f * top[j]));
      b[j] = right * inverse;
      int i = j + 1;
      for (; i + 4 <= size_; i += 4) eliminate<4>(i, j, inverse);
      for (; i < size_; ++i) eliminate<1>(i, j, inverse);
    }
    for (int i = size_ - 1; i >= 0; --i) {
      const Floats* entries = row(i);
      const Floats x = b[i] *= entries[i], drawn = noise[i] *= entries[i];
      for (int k = 0; k < i; ++k) b[k] -= entries[k] * x, noise[k] -= entries[k] * drawn;
    }
  }

 private:
  template <int kRows>
  void eliminate(int first, int j, Floats inverse) {
    const Floats* top = row(j);
    Floats *rows[kRows], sums[kRows];
    for (int r = 0; r < kRows; ++r) sums[r] = (rows[r] = row(first + r))[j];
    for (int k = 0; k < j; ++k) {
      for (int r = 0; r < kRows; ++r) sums[r] -= rows[r][k] * top[k];
    }
    for (int r = 0; r < kRows; ++r) rows[r][j] = sums[r] * inverse;
  }

  int size_;
  std::vector<Floats> lower_;
};

}  // namespace xdcf::bayes
