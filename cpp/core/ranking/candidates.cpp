// Candidate generation: the best items of the pool, by a weighted sum of cheap features.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();
// Under a filter, the search of cells reads at most so many times the items that it wants.
constexpr Offset kMostSkipped = 8;

Probe probe_of(const float* vector) {
  Probe probe{};
  for (int k = 0; k < kSketchRank; ++k)
    probe.values[k] = std::min(3e4f, std::max(-3e4f, kProbeUnit * vector[k]));
  return probe;
}

// The place of the highest score, which is then ruled out. So few are taken that a heap is slower.
Code pop_highest(std::vector<float>& scores) {
  Floats by_lane = load(scores.data());
  for (std::size_t at = 0; at < scores.size(); at += kLanes)
    by_lane = load(&scores[at]) > by_lane ? load(&scores[at]) : by_lane;
  float highest = kRuledOut;
  for (int lane = 0; lane < kLanes; ++lane) highest = std::max(highest, by_lane[lane]);
  std::size_t at = 0;
  while (lanes_where(load(&scores[at]) == highest) == 0) at += kLanes;
  at += __builtin_ctz(lanes_where(load(&scores[at]) == highest));
  scores[at] = kRuledOut;
  return at;
}

}  // namespace

// The weighted cosines of some embeddings add up to one product with an item's sketch.
void Workspace::make_probes() {
  for (int at = 0; at < int(probes_.size()); ++at) {
    if (!uses(signals_.embeddings[at])) continue;
    const int space = signals_.embeddings[at].space;
    const UserVectors& user = users_[space];
    const float* weights = &retrieval_->weights[layout_.embeddings[at]];
    const int rank = std::min<int>(user.whole.size(), kSketchRank);
    float sum[kSketchRank] = {};
    add_scaled(sum, weights[space == at ? kCosine : kStandInCosine] * user.inverse_length,
               user.whole.data(), rank);
    for (int speed = 0; speed < 2 && space == at && signals_.has_order; ++speed) {
      const float weight = weights[kLatestCosine + speed] * user.inverse_recent_lengths[speed];
      add_scaled(sum, weight, user.recent[speed].data(), rank);
    }
    probes_[at] = probe_of(sum);
  }
}

// Adds the items of the cells that are nearest the user to the pool.
void Workspace::add_nearest(int embeddings) {
  const EmbeddingIndex& index = scorer_.indexes_[embeddings];
  const std::vector<std::vector<Code>>& cell_items = shelf_->cells[embeddings];
  const Code cells = cell_items.size();
  if (cells == 0 || sources_.empty() || pools_whole_shelf_ ||
      !uses(signals_.embeddings[embeddings]))
    return;
  std::vector<float>& scores = spare_scores_;
  scores.resize(round_up(cells));
  const Probe probe = probes_[embeddings];
  for (Code first = 0; first < cells; first += kLanes) {
    const Ints products = sums_of<kLanes>([&](int at) {
      const Sketch& centroid = index.centroids[std::min(first + at, cells - 1)];
      return byte_products<kSketchRank>(centroid.values, probe.values);
    });
    store(&scores[first], first + lane_numbers() < cells ? to_floats(products) : splat(kRuledOut));
  }

  const bool stands_in = signals_.embeddings[embeddings].space != embeddings;
  const Offset share = signals_.links.empty() ? kNearestShareAlone : kNearestShare;
  Offset wanted = (stands_in ? 1 : share) * retrieval_->depth;
  Offset budget = kMostSkipped * wanted;
  for (Code left = cells; left > 0 && wanted > 0 && budget > 0; --left) {
    const Span<const Code> items = span_of(cell_items[pop_highest(scores)]);
    budget -= items.size;
    if (query_->allowed.size == 0 && !is_closed_) {
      add_to_pool(items);
      wanted -= items.size;
      continue;
    }
    for (const Code item : items) {
      if (is_offered(item) && allows(item)) slot_for(item), --wanted;
    }
  }
}

// For a vector of slots, the sums of term(link scores, their place in the period).
template <class Term>
inline Floats Workspace::sums_by_slot(Code first, const Term& term) const {
  const float* const scores = &link_scores_[Offset{first} * stride_];
  const int last = period_ - 1;
  const auto of_vector = [&](int at) {
    return term(load(scores + at * kLanes), at * kLanes & last);
  };
  if (stride_ == 4) return sums_of<4>(of_vector);
  if (stride_ == 8) return sums_of<8>(of_vector);
  return sums_of<kLanes>([&](int slot) {
    Floats sums{};
    for (int at = 0; at < stride_; at += kLanes)
      sums += term(load(scores + slot * stride_ + at), at);
    return sums;
  });
}

void Workspace::add_cosines(int space) {
  const Sketch* const sketches = scorer_.indexes_[space].sketches.data();
  const std::uint8_t* const sources = scorer_.indexes_[space].source_bytes();
  float* const scores = retrieval_scores.data();
  const auto add = [&](auto probe_of) {
    for (Code first = 0, count = pool_size_; first < count; first += kLanes) {
      const Code* const items = &items_[first];
      const Ints products = sums_of<kLanes>([&](int at) {
        __builtin_prefetch(&sketches[items[at + 32]]);
        return byte_products<kSketchRank>(sketches[items[at]].values, probe_of(items[at]).values);
      });
      store(scores + first,
            load(scores + first) + to_floats(products) * (1 / (kProbeUnit * kSketchUnit)));
    }
  };
  if (sources)
    return add([&](Code item) -> const Probe& { return probes_[space + sources[item]]; });
  const Probe probe = probes_[space];
  add([&](Code) -> const Probe& { return probe; });
}

// Several short loops, since one long chain for each slot would leave the processor waiting. Past
// the pool's end they read old slots, whose scores are then ruled out.
void Workspace::score_pool() {
  const float *weights = retrieval_->weights.data, *of_context = weights + layout_.context;
  spare_scores_.assign(2 * period_, 0);
  float *const of_logs = spare_scores_.data(), *const of_roots = of_logs + period_;
  for (int at = 0; at < period_; ++at) {
    const int score = at & (stride_ - 1);
    if (score >= layout_.link_scores) continue;
    of_logs[at] = weights[layout_.link_logs + score];
    of_roots[at] = weights[layout_.link_shares + score] * std::sqrt(inverse_best_[score]);
  }
  for (const Entry& entry : entries_) {
    DomainUse& use = domain_use_[signals_.domains[entry.item]];
    use.bias = of_context[kDomainCount] * rough_log(1 + use.count) +
               of_context[kRecentDomainShare] * use.recent_share;
  }

  retrieval_scores.resize(round_up(pool_size_));
  float* const scores = retrieval_scores.data();
  const Code *const items = items_.data(), count = pool_size_;
  const float *const biases = retrieval_->biases.data, of_date = of_context[kDateDistance];
  const auto of_links = [&](Floats values, int at) {
    return rough_log(values + kScoreFloor) * load(of_logs + at) +
           root(values) * load(of_roots + at);
  };
  const Floats unlinked = splat(sums_by_slot(count, of_links)[0]);
  const Scorer::ItemFacts* const facts = scorer_.facts_.data();
  const DomainUse* const domains = domain_use_.data();
  if (scorer_.facts_differ_) {
    const float last_date = last_date_;
    for (Code slot = 0; slot < count; ++slot) {
      __builtin_prefetch(&facts[items[slot + 32]]);
      const Scorer::ItemFacts& own = facts[items[slot]];
      const float distance = std::abs((last_date - own.mean_date) * own.inverse_spread);
      const float sum = biases[items[slot]] + domains[own.domain].bias +
                        of_date * (distance < kLongestGap ? distance : kLongestGap);
      scores[slot] = own.is_member ? sum : kRuledOut;
    }
  } else {
    for (Code slot = 0; slot < count; ++slot) scores[slot] = biases[items[slot]];
  }
  for (Code first = 0; first < count; first += kLanes)
    store(scores + first,
          load(scores + first) + (first < linked_end_ ? sums_by_slot(first, of_links) : unlinked));
  for (int at = 0; at < int(probes_.size()); ++at) {
    if (signals_.embeddings[at].space == at && uses(signals_.embeddings[at])) add_cosines(at);
  }
  std::fill(scores + count, scores + round_up(count), kRuledOut);
  for (Code slot = 0; slot < count && !listings_.empty(); ++slot) {
    const float bias = retrieval_->market_biases[market_row(items[slot])];
    scores[slot] = is_offered(items[slot]) ? scores[slot] + bias : kRuledOut;
  }

  for (const Entry& entry : signals_.uses_own_history ? span_of(entries_) : Span<Entry>{}) {
    float own[kOwnFeatures];
    write_own_features(entry, own);
    const float* of_own = weights + layout_.own;
    scores[slots_[entry.item]] +=
        dot8(own, of_own, 8) + of_own[kOwnRelativeScore] * own[kOwnRelativeScore];
  }
  // As the root of a probability, which is also a fair way to sample the rest.
  for (Code slot = 0; slot < count; slot += kLanes) {
    const Floats sums = load(scores + slot);
    store(scores + slot, sums == kRuledOut ? Floats{} : vexp(vclamp(0.5f * sums, -60, 60)));
  }
}

// The best of the items that are in the pool under any filter, or all of a small catalogue.
void Workspace::choose_head() {
  std::vector<float>& scores = spare_scores_;
  scores.assign(round_up(linked_end_), 0);
  if (!query_->is_again) {
    // Of the slots that the user has filled, only the history's can lack a link.
    std::copy_n(retrieval_scores.data(), linked_end_, scores.data());
    const auto drop_unlinked = [&](Code first, Code end) {
      const Ints slots = first + lane_numbers();
      const Floats links = sums_by_slot(first, [](Floats values, int) { return values; });
      const Ints stays = (links > 0) | (slots < unfiltered_count_) | (slots >= end);
      store(&scores[first], stays ? load(&scores[first]) : Floats{});
    };
    for (Code first = 0; first < popular_count_; first += kLanes)
      drop_unlinked(first, popular_count_);
    for (const Code slot : seen_) {
      const float* const own = link_scores(slot);
      if (slot >= unfiltered_count_ && *std::max_element(own, own + stride_) == 0) scores[slot] = 0;
    }
  }
  for (const Entry& entry : entries_) {
    const bool counts =
        entry.own[kSeen] > 0 ? signals_.repeats || query_->is_again : !query_->is_again;
    scores[slots_[entry.item]] = counts * retrieval_scores[slots_[entry.item]];
  }
  head.clear();
  const bool is_small = Offset(scorer_.shelf_.by_popularity.size()) <= kSharedPopular;
  select_best(span_of(scores), is_small ? kSharedPopular : kHeadRows, head);
}

void Workspace::choose_candidates(Offset row) {
  const Query& query = *query_;
  const Offset depth = retrieval_->depth;
  const Span<const Code> allow = row_of(query.allow, row), deny = row_of(query.deny, row);
  const Markets& markets = signals_.markets;
  for (const Code item : allow) slot_for(markets.product_of(item));
  for (const Code item : query.pins) slot_for(markets.product_of(item));
  // If the user rules out many of the popular items, the next most popular fill the list.
  const Offset barred = entries_.size() + seen_.size() + deny.size;
  const Offset pooled = query.allowed.size > 0 || is_closed_ ? allowed_popular_ : pool_size_;
  const Offset longest = retrieval_->length > 0 ? Retrieval::kLongestPage : 0;
  const Offset needed = barred + (pooled < barred + longest ? std::max(depth, longest) : depth);
  if (allowed_popular_ >= depth && allowed_popular_ < needed && !pools_whole_shelf_) {
    add_to_pool(most_popular(needed, true));
  }
  make_probes();
  for (std::size_t at = 0; at < probes_.size() && query.allow.rows() <= 0; ++at) add_nearest(at);
  score_pool();
  for (Offset at = 0; at < basket_size_; ++at) retrieval_scores[slots_[entries_[at].item]] = 0;
  choose_head();

  for (Code slot = 0; slot < pool_size_ && query.allowed.size > 0; ++slot)
    retrieval_scores[slot] *= allows(items_[slot]);
  for (Code slot = 0; slot < pool_size_ && query.boosts.size > 0; ++slot) {
    if (retrieval_scores[slot] > 0) retrieval_scores[slot] *= std::sqrt(boost_of(items_[slot]));
  }
  for (const Code item : query.pins) {
    const Code slot = slot_of_own(item);
    if (slot >= 0 && retrieval_scores[slot] > 0) retrieval_scores[slot] = kPinned;
  }
  if (query.allow.rows() > 0) {
    spare_scores_.assign(retrieval_scores.size(), 0);
    for (const Code item : allow) {
      if (const Code slot = slot_of_own(item); slot >= 0)
        spare_scores_[slot] = retrieval_scores[slot];
    }
    retrieval_scores.swap(spare_scores_);
  }
  for (const Code item : deny) {
    if (const Code slot = slot_of_own(item); slot >= 0) retrieval_scores[slot] = 0;
  }
  if (query.exclude_seen) {
    for (const Code slot : seen_) retrieval_scores[slot] = 0;
  }
  // Seen items have their own quota, so that they cannot crowd out the others.
  spare_scores_.assign(round_up(entries_.size()), 0);
  for (std::size_t at = 0; at < entries_.size(); ++at) {
    if (entries_[at].own[kSeen] > 0)
      std::swap(spare_scores_[at], retrieval_scores[slots_[entries_[at].item]]);
  }
  candidates.clear();
  const Offset last = retrieval_->length - 1;
  select_best(span_of(retrieval_scores), retrieval_->depth_at(last), candidates);
  new_candidates = candidates.size();
  if (query.exclude_seen) return;
  spare_slots_.clear();
  select_best(span_of(spare_scores_), retrieval_->seen_depth_at(last), spare_slots_);
  for (const Code at : spare_slots_) candidates.push_back(slots_[entries_[at].item]);
  for (std::size_t at = 0; at < entries_.size(); ++at)
    retrieval_scores[slots_[entries_[at].item]] += spare_scores_[at];
}

}  // namespace xdcf::ranking
