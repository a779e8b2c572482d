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
  if (cells == 0 || sources_.empty() || pools_whole_shelf_) return;
  std::vector<float>& scores = spare_scores_;
  scores.assign(round_up(cells), kRuledOut);
  for (Code cell = 0; cell < cells; ++cell) {
    scores[cell] =
        sum8(byte_products<kSketchRank>(index.centroids[cell].values, probes_[embeddings].values));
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

void Workspace::score_pool() {
  const float *weights = retrieval_->weights.data, *of_context = weights + layout_.context;
  spare_scores_.assign(2 * stride_, 0);
  float *const of_logs = spare_scores_.data(), *const of_roots = of_logs + stride_;
  for (int at = 0; at < layout_.link_scores; ++at) {
    of_logs[at] = weights[layout_.link_logs + at];
    of_roots[at] = weights[layout_.link_shares + at] * std::sqrt(inverse_best_[at]);
  }
  for (const Entry& entry : entries_) {
    DomainUse& use = domain_use_[signals_.domains[entry.item]];
    use.bias = of_context[kDomainCount] * rough_log(1 + use.count) +
               of_context[kRecentDomainShare] * use.recent_share;
  }

  retrieval_scores.assign(round_up(pool_size_), kRuledOut);
  float* const scores = retrieval_scores.data();
  const Code *const items = items_.data(), count = pool_size_;
  const auto cosines = [&](const Sketch* sketches, const std::uint8_t* sources, const Probe* probes,
                           Code slot) {
    const Code item = items[slot], ahead = items[std::min(slot + 24, count - 1)];
    __builtin_prefetch(&sketches[ahead]);
    if (sources) __builtin_prefetch(&sources[ahead]);
    const Probe& probe = probes[sources ? sources[item] : 0];
    return byte_products<kSketchRank>(sketches[item].values, probe.values) *
           (1 / (kProbeUnit * kSketchUnit));
  };
  // Several short loops, since one long chain for each slot would leave the processor waiting. The
  // first embeddings share the loop of the links.
  const std::vector<EmbeddingIndex>& indexes = scorer_.indexes_;
  const auto add_up = [&](auto vectors) {
    const Sketch* const sketches = indexes.empty() ? nullptr : indexes[0].sketches.data();
    const std::uint8_t* const sources = indexes.empty() ? nullptr : indexes[0].source_bytes();
    const Probe* const probes = probes_.data();
    const float* values = link_scores_.data();
    const Offset stride = stride_;
    for (Code slot = 0; slot < count; ++slot, values += stride) {
      Eight sum = sketches ? cosines(sketches, sources, probes, slot) : Eight{};
      for (int at = 0; at < 8 * vectors; at += 8) {
        sum += rough_log(load8(values + at) + kScoreFloor) * load8(of_logs + at) +
               root(load8(values + at)) * load8(of_roots + at);
      }
      scores[slot] = sum8(sum);
    }
  };
  layout_.link_scores <= 8 ? add_up(std::integral_constant<int, 1>{})
                           : add_up((layout_.link_scores + 7) / 8);
  for (std::size_t at = 1; at < indexes.size(); ++at) {
    const Sketch* const sketches = indexes[at].sketches.data();
    for (Code slot = 0; slot < count && !indexes[at].sketches.empty(); ++slot)
      scores[slot] += sum8(cosines(sketches, indexes[at].source_bytes(), &probes_[at], slot));
  }

  const Scorer::ItemFacts* const facts = scorer_.facts_.data();
  const DomainUse* const domains = domain_use_.data();
  const float *const biases = retrieval_->biases.data, of_date = of_context[kDateDistance];
  for (Code slot = 0; slot < count; ++slot) {
    const Code item = items[slot], ahead = items[std::min(slot + 24, count - 1)];
    __builtin_prefetch(&facts[ahead]);
    __builtin_prefetch(&biases[ahead]);
    const float sum = scores[slot] + biases[item] + domains[facts[item].domain].bias +
                      of_date * std::abs(date_gap(item));
    scores[slot] = facts[item].is_member ? sum : kRuledOut;
  }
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
  scores.assign(retrieval_scores.size(), 0);
  for (Code slot = 0; slot < pool_size_ && !query_->is_again; ++slot) {
    std::uint64_t links = slot < unfiltered_count_;
    for (int at = 0; at < layout_.link_scores; at += 8) {
      for (int pair = 0; pair < 8; pair += 2)
        links |= load<std::uint64_t>(link_scores(slot) + at + pair);
    }
    scores[slot] = links ? retrieval_scores[slot] : 0;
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
    for (const Code item : most_popular(needed, true)) slot_for(item);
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
