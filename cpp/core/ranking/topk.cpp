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

// Positive floats are in the order of their bits, so bisection on those finds a threshold with no
// branch on any one score.
void select_best(Span<const float> scores, Offset count, std::vector<Code>& places) {
  const auto each_vector = [&](auto visit) {
    for (Offset at = 0; at < scores.size; at += kLanes) visit(at, load<Ints>(scores.data + at));
  };
  const auto count_above = [&](std::int32_t bits) {
    Ints found{};
    each_vector([&](Offset, Ints values) { found -= values > bits; });
    Offset total = 0;
    for (int lane = 0; lane < kLanes; ++lane) total += found[lane];
    return total;
  };
  // More than `count` lie above `low`, unless it is 0, and at most `count` above `high`.
  std::int32_t low = 0, high = 0;
  Offset above_low = count_above(low), above_high = above_low;
  if (above_low > count) {
    Ints highest{};
    each_vector([&](Offset, Ints values) { highest = values > highest ? values : highest; });
    for (int lane = 0; lane < kLanes; ++lane) high = std::max(high, highest[lane]);
    above_high = 0;
  }
  constexpr Offset kFew = 12;  // are sorted sooner than the scores are passed again
  constexpr std::int32_t kOctave = 1 << 23;
  while (above_low - above_high > kFew && high - low > 1) {
    const std::int32_t middle = high - std::min((high - low) / 2, 6 * kOctave);
    const Offset above = count_above(middle);
    (above > count ? low : high) = middle;
    (above > count ? above_low : above_high) = above;
  }
  const std::size_t first = places.size();
  places.resize(first + above_low);
  Code *sure = places.data() + first, *const border = sure + above_high, *doubtful = border;
  each_vector([&](Offset at, Ints values) {
    for (unsigned hits = lanes_where(values > low); hits != 0; hits &= hits - 1) {
      const int lane = __builtin_ctz(hits);
      *(values[lane] > high ? sure : doubtful)++ = at + lane;
    }
  });
  if (high - low > 1) {
    std::sort(border, doubtful, [&](Code a, Code b) {
      const std::int32_t left = load<std::int32_t>(&scores[a]),
                         right = load<std::int32_t>(&scores[b]);
      return left > right || (left == right && a < b);
    });
  }
  places.resize(first + std::min(count, above_low));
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
