// Random streams named by a key, so that what a row draws does not depend on its thread.
#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "core/base/span.hpp"

namespace xdcf {

// SplitMix64 (Steele, Lea and Flood, 2014).
class Random {
 public:
  template <class... Keys>
  explicit Random(std::uint64_t seed, Keys... keys) : state_(seed) {
    ((state_ = next() + static_cast<std::uint64_t>(keys)), ...);
    state_ = next();
  }

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // `bound` is at most 2^32.
  Offset below(Offset bound) {
    return static_cast<Offset>(((next() >> 32) * static_cast<std::uint64_t>(bound)) >> 32);
  }

  // Never 0 or 1.
  float uniform() { return (static_cast<float>(next() >> 41) + 0.5f) * 0x1p-23f; }

  template <class T>
  void shuffle(T* values, Offset count) {
    for (Offset last = count - 1; last > 0; --last)
      std::swap(values[last], values[below(last + 1)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace xdcf
