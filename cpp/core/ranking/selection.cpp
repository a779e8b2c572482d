#include "core/ranking/selection.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/eight.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::ranking {
namespace {

// A candidate is compared with so many entries before it: about what a shopper sees at once.
constexpr Offset kNeighbouringEntries = 9;
// Chosen on validation rows, so that a diversity of 0.3 halves the lists that one family crowds.
constexpr double kPenaltyScale = 0.35;

// How many entries a list has of each item, and of each cap's groups: a hash table.
class Tally {
 public:
  Tally(const std::vector<Cap>& caps, Offset width) : caps_(caps) {
    while (size_ < 2 * width * Offset(caps.size() + 1)) size_ *= 2;
  }

  void clear() { cells_.assign(size_, {}); }

  void add(Code item) {
    ++claim(kItems, item).count;
    for (int cap = 0; cap < int(caps_.size()); ++cap) ++claim(cap, caps_[cap].groups[item]).count;
  }

  bool has(Code item) { return find(kItems, item).count > 0; }

  // The first cap whose group for this item is full, or -1.
  int blocker(Code item) {
    for (int cap = 0; cap < int(caps_.size()); ++cap) {
      const Code group = caps_[cap].groups[item];
      if (group >= 0 && find(cap, group).count >= caps_[cap].limit) return cap;
    }
    return -1;
  }

 private:
  static constexpr int kItems = -1;

  struct Cell {
    Code cap, group, count;
  };

  Cell& find(int cap, Code group) {
    Offset at = (std::uint32_t(group) * 0x9E3779B97F4A7C15u >> 32) + cap + 1;
    for (;; ++at) {
      Cell& cell = cells_[at & (size_ - 1)];
      if (cell.count == 0 || (cell.cap == cap && cell.group == group)) return cell;
    }
  }

  Cell& claim(int cap, Code group) {
    Cell& cell = find(cap, group);
    cell.cap = cap, cell.group = group;
    return cell;
  }

  const std::vector<Cap>& caps_;
  Offset size_ = 16;
  std::vector<Cell> cells_;
};

// The sum of some entries' rows, whose product with an item's is the sum of its likeness to them.
class Neighbourhood {
 public:
  Neighbourhood(const Likeness& likeness, Span<const Code> entries)
      : likeness_(likeness), entries_(entries) {
    // Kept between lists, with the terms all zero: clearing them would cost more than a list.
    thread_local std::vector<float> vector, terms;
    vector.assign(likeness.vectors.cols, 0);
    if (Offset(terms.size()) < likeness.term_count) terms.resize(likeness.term_count);
    vector_ = vector.data(), terms_ = terms.data();
    for (const Code item : entries) {
      add_scaled(vector_, 1, likeness.vectors[likeness.rows[item]], likeness.vectors.cols);
      for_each_term(item, [&](Code term, float weight) { terms_[term] += weight; });
    }
  }

  ~Neighbourhood() {
    for (const Code item : entries_)
      for_each_term(item, [&](Code term, float) { terms_[term] = 0; });
  }

  float likeness_of(Code item) const {
    const Matrix<const float> vectors = likeness_.vectors;
    float by_terms = 0;
    for_each_term(item, [&](Code term, float weight) { by_terms += weight * terms_[term]; });
    const float by_vectors = dot8(vector_, vectors[likeness_.rows[item]], vectors.cols);
    const float sum = std::max(by_terms, 0.0f) + std::max(by_vectors, 0.0f);
    return vectors.cols > 0 && likeness_.term_count > 0 ? sum / 2 : sum;
  }

 private:
  template <class Visit>
  void for_each_term(Code item, Visit visit) const {
    if (likeness_.term_count == 0) return;
    const Weighted& terms = likeness_.terms;
    const Code row = likeness_.rows[item];
    for (Offset at = terms.pattern.starts[row]; at < terms.pattern.starts[row + 1]; ++at)
      visit(terms.pattern.columns[at], terms.value(at));
  }

  const Likeness& likeness_;
  const Span<const Code> entries_;
  float *vector_, *terms_;
};

// One thread's state while it extends one list.
class Selector {
 public:
  Selector(const ListRules& rules, Offset width) : rules_(rules), tally_(rules.caps, width) {}

  void extend(Span<const Code> listed, Span<const Code> items, const float* priorities, float bound,
              Code* picks, Code* blockers) {
    items_ = items.data, priorities_ = priorities;
    entries_.assign(listed.begin(), listed.end());
    tally_.clear();
    for (const Code item : listed) {
      if (item >= 0) tally_.add(item);
    }
    std::fill_n(picks, listed.size, -1);
    const auto pick = [&](Offset place, Code column) {
      picks[place] = column;
      tally_.add(entries_[place] = items[column]);
    };
    for (Offset pin = 0; pin < rules_.pins.size; ++pin) {
      const Code item = rules_.pins[pin], place = rules_.pin_places[pin];
      const Offset column = std::find(items.begin(), items.end(), item) - items.begin();
      if (column < items.size && entries_[place] < 0 && !tally_.has(item)) pick(place, column);
    }

    sort_candidates(items.size);
    // Diversity needs candidates to spare.
    const bool has_more = bound > -std::numeric_limits<float>::infinity();
    const Offset end =
        rules_.likeness && has_more ? std::min(rules_.length, items.size / 2) : rules_.length;
    std::size_t first = 0;
    for (Offset place = 0; place < end; ++place) {
      if (entries_[place] >= 0) continue;
      while (first < order_.size() && !is_open(order_[first])) ++first;
      if (first == order_.size() || priorities[order_[first]] < bound) break;
      pick(place, rules_.likeness ? most_diverse(first, place) : order_[first]);
    }
    const bool is_full = std::all_of(entries_.begin(), entries_.begin() + rules_.length,
                                     [](Code item) { return item >= 0; });
    for (Offset at = 0; at < items.size; ++at) {
      const bool is_left_over = !is_full && items[at] >= 0 && !tally_.has(items[at]);
      blockers[at] = is_left_over ? tally_.blocker(items[at]) : -1;
    }
  }

 private:
  void sort_candidates(Offset count) {
    order_.clear();
    for (Code column = 0; column < count; ++column) {
      if (items_[column] >= 0 && !std::isnan(priorities_[column])) order_.push_back(column);
    }
    sort_by_score(span_of(order_), priorities_);
  }

  bool is_open(Code column) {
    return !tally_.has(items_[column]) && tally_.blocker(items_[column]) < 0;
  }

  // The penalty is on the square of the summed likeness, so a second item of one family costs
  // little and a fourth much. It only lowers a priority, so the search can stop early.
  Code most_diverse(std::size_t first, Offset place) {
    const Offset count = std::min(place, kNeighbouringEntries);
    const Neighbourhood near(*rules_.likeness, {entries_.data() + place - count, count});
    const double weight = kPenaltyScale * rules_.diversity / (1.05 - rules_.diversity);
    Code best = order_[first];
    double highest = -std::numeric_limits<double>::infinity();
    for (std::size_t at = first; at < order_.size() && priorities_[order_[at]] > highest; ++at) {
      const Code column = order_[at];
      if (!is_open(column)) continue;
      const double likeness = near.likeness_of(items_[column]), priority = priorities_[column];
      const double penalty = weight * likeness * likeness;
      const double value = priority > 0 ? priority * std::exp(-penalty) : priority - penalty;
      if (value > highest) highest = value, best = column;
    }
    return best;
  }

  const ListRules& rules_;
  Tally tally_;
  const Code* items_ = nullptr;
  const float* priorities_ = nullptr;
  std::vector<Code> entries_, order_;
};

}  // namespace

void extend_lists(const ListRules& rules, Matrix<const Code> listed, const Candidates& candidates,
                  Matrix<Code> picks, Matrix<Code> blockers, const Workers& workers) {
  const Offset depth = candidates.items.cols;
  workers.parallel_for(listed.rows, 1 + 2048 / (depth + 1), [&](Offset begin, Offset end, int) {
    Selector selector(rules, listed.cols);
    for (Offset row = begin; row < end; ++row) {
      selector.extend({listed[row], listed.cols}, {candidates.items[row], depth},
                      candidates.priorities[row], candidates.bounds[row], picks[row],
                      blockers[row]);
    }
  });
}

}  // namespace xdcf::ranking
