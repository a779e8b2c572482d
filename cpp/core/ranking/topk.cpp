#include "core/ranking/topk.hpp"

#include "core/base/simd.hpp"

namespace xdcf {

void Leaders::trim() {
  std::nth_element(entries_.begin(), entries_.begin() + (k_ - 1), entries_.end());
  entries_.resize(k_);
  floor_ = entries_.back().score;
}

void Leaders::write(Code* codes, float* scores) {
  if (static_cast<Offset>(entries_.size()) > k_) trim();
  std::sort(entries_.begin(), entries_.end());
  entries_.resize(k_, {-std::numeric_limits<float>::infinity(), -1});
  for (Offset place = 0; place < k_; ++place) {
    codes[place] = entries_[place].code;
    scores[place] = entries_[place].score;
  }
}

void top_k(Matrix<const float> scores, Matrix<Code> columns, Matrix<float> best,
           const Workers& workers) {
  const Offset grain = 1 + 32768 / (scores.cols + 1);
  workers.parallel_for(scores.rows, grain, [&](Offset begin, Offset end, int) {
    Leaders leaders;
    for (Offset row = begin; row < end; ++row) {
      leaders.reset(columns.cols);
      const float* values = scores[row];
      Code at = 0;
      for (; at + kLanes <= scores.cols; at += kLanes) {
        for (unsigned hits = lanes_where(load(values + at) >= leaders.floor()); hits != 0;
             hits &= hits - 1) {
          const Code column = at + __builtin_ctz(hits);
          leaders.offer(values[column], column);
        }
      }
      for (; at < scores.cols; ++at) leaders.offer(values[at], at);
      leaders.write(columns[row], best[row]);
    }
  });
}

}  // namespace xdcf
