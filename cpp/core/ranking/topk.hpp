// The best few of many scores.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "core/base/parallel.hpp"

namespace xdcf {

// Keeps the k highest scores offered. Among equal scores the lower code wins.
class Leaders {
 public:
  void reset(Offset k) {
    k_ = k;
    floor_ = std::numeric_limits<float>::lowest();
    entries_.clear();
  }

  // A score below this cannot be among the leaders.
  float floor() const { return floor_; }

  void offer(float score, Code code) {
    if (!(score >= floor_)) return;
    entries_.push_back({score, code});
    if (static_cast<Offset>(entries_.size()) >= 2 * k_) trim();
  }

  // Writes k places, best first. Empty places get the code -1.
  void write(Code* codes, float* scores);

 private:
  struct Entry {
    float score;
    Code code;
    bool operator<(const Entry& other) const {
      return score > other.score || (score == other.score && code < other.code);
    }
  };

  void trim();

  Offset k_ = 0;
  float floor_ = 0;
  std::vector<Entry> entries_;
};

// Appends the places of the `count` highest positive scores, in no order; among equals, the first.
// The scores are padded with zeros to a whole number of vectors.
void select_best(Span<const float> scores, Offset count, std::vector<Code>& places);

// Sorts places by their scores, highest first, and then by their `ties`, which are distinct.
// Without `ties`, by the places themselves. No score is NaN.
void sort_by_score(Span<Code> places, const float* scores, const Code* ties = nullptr);

// The best columns of each row of `scores`. A score of minus infinity or NaN is never chosen.
void top_k(Matrix<const float> scores, Matrix<Code> columns, Matrix<float> best,
           const Workers& workers);

}  // namespace xdcf
