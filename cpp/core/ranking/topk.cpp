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

// Counting the places that precede each takes no branch, and so is quicker for a few hundred.
void sort_by_score(Span<Code> places, const float* scores, const Code* ties) {
  constexpr int kMostCounted = 20 * kLanes;
  const auto tie_of = [&](Code place) { return ties ? ties[place] : place; };
  if (places.size > kMostCounted) {
    return std::sort(places.begin(), places.end(), [&](Code a, Code b) {
      return scores[a] > scores[b] || (scores[a] == scores[b] && tie_of(a) < tie_of(b));
    });
  }
  const int count = places.size;
  float keys[kMostCounted + kLanes];
  Code given[kMostCounted], seconds[kMostCounted + kLanes], ranks[kMostCounted];
  for (int at = 0; at < count; ++at)
    given[at] = places[at], keys[at] = scores[places[at]], seconds[at] = tie_of(places[at]);
  store(keys + count, Floats{}), store(seconds + count, Ints{});
  for (int first = 0; first < count; first += kLanes) {
    const Floats own = load(keys + first);
    const Ints own_seconds = load<Ints>(seconds + first);
    Ints above{}, tied{};
    for (int at = 0; at < count; ++at) {
      above = keys[at] > own ? above + 1 : above;
      tied = (keys[at] == own) & (seconds[at] < own_seconds) ? tied + 1 : tied;
    }
    store(ranks + first, above + tied);
  }
  for (int at = 0; at < count; ++at) places[ranks[at]] = given[at];
}

// Positive floats are in the order of their bits, so bisection on those finds a threshold with no
// branch on any one score.
void select_best(Span<const float> scores, Offset count, std::vector<Code>& places) {
  const auto each_vector = [&](auto visit) {
    for (Offset at = 0; at < scores.size; at += kLanes) visit(at, load<Ints>(scores.data + at));
  };
  const auto count_above = [&](std::int32_t bits) {
    Offset total = 0;
    each_vector([&](Offset, Ints values) { total += count_where(values > bits); });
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
  constexpr Offset kFew = 32;  // are sorted sooner than the scores are passed again
  constexpr std::int32_t kOctave = 1 << 23;
  while (above_low - above_high > kFew && high - low > 1) {
    const std::int32_t middle = high - std::min((high - low) / 2, 6 * kOctave);
    const Offset above = count_above(middle);
    (above > count ? low : high) = middle;
    (above > count ? above_low : above_high) = above;
  }
  const std::size_t first = places.size();
  places.resize(first + above_low + kLanes);
  Code *const found = places.data() + first, *end = found;
  each_vector([&](Offset at, Ints values) { end = append_where(values > low, Code(at), end); });
  if (above_low > count) {
    // Those above `high` stay in their order. With many equal scores, the first are wanted.
    Code doubtful[kFew + 1], *sure = found;
    Offset doubts = 0;
    const bool are_equal = above_low - above_high > kFew;
    for (Offset at = 0, spare = are_equal * (count - above_high); at < above_low; ++at) {
      const Code place = found[at];
      const bool is_sure = load<std::int32_t>(&scores[place]) > high, stays = is_sure | (spare > 0);
      *sure = doubtful[doubts] = place;
      sure += stays, spare -= !is_sure, doubts += !stays & !are_equal;
    }
    sort_by_score({doubtful, doubts}, scores.data);
    std::copy_n(doubtful, doubts, sure);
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
