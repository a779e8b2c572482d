// Which items the blend sees for a user, and what it sees of them.
#include <algorithm>
#include <cmath>

#include "core/base/eight.hpp"
#include "core/ranking/evidence.hpp"

namespace xdcf::ranking {
namespace {

constexpr float kLeastScore = 1e-6f;
constexpr float kStandIn = 0.7f;

// Within 0.03 of the logarithm, and rising like it. The blend needs no more.
Eight rough_log(Eight x) {
  using Bits8 = std::int32_t __attribute__((vector_size(sizeof(Eight))));
  return __builtin_convertvector((Bits8)x, Eight) * (0.693147f / (1 << 23)) - 88.0f;
}

float rough_log(float x) { return load<std::int32_t>(&x) * (0.693147f / (1 << 23)) - 88.0f; }

Eight root(Eight x) {
  for (int lane = 0; lane < 8; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

}  // namespace

bool Evidence::is_allowed(Code item) const {
  return signals_.members[item] && (query_->allowed.size == 0 || query_->allowed[item]);
}

void Evidence::score_slots() {
  const int others = lanes_ - kOtherLanes, leading = scorer_.leading_rank_;
  float weights[kMaxLanes], taste[kLeadingRank], of_votes = 1e-9f;
  for (int lane = 0; lane < lanes_; ++lane) weights[lane] = query_->mix[lane] * inverse_best_[lane];
  for (int lane = 0; lane < others; ++lane) of_votes += query_->mix[lane];
  const float of_factors = query_->mix[others + kFactorLane] + query_->mix[others + kContentLane];
  for (int k = 0; k < leading; ++k)
    taste[k] = taste_[k] * of_factors * kFactorUnit * inverse_best_[others + kFactorLane];
  const float popular = weights[others + kPopularLane] * kPopularUnit;

  shortlist_scores.assign(round_up(slot_count_), 0);
  float* scores = shortlist_scores.data();
  for (Code slot = 0; slot < head_.size; ++slot) {
    const float* factors = scorer_.leading_.data() + Offset{head_[slot]} * leading;
    Eight sum{};
    for (int lane = 0; lane < lanes_; lane += 8)
      sum += load8(votes(slot) + lane) * load8(weights + lane);
    for (int k = 0; k < leading; k += 8) sum += load8(factors + k) * load8(taste + k);
    scores[slot] =
        std::max(0.0f, sum8(sum) + popular * scorer_.popularity_[items_[slot]]) + kLeastScore;
  }
  // Past the head, reading factors would cost too much, so votes stand in for them.
  const float stand_in = 1 + std::min(kStandIn * of_factors / of_votes, 3.0f);
  for (Code slot = head_.size; slot < slot_count_; ++slot) {
    const float score = stand_in * dot8(votes(slot), weights, lanes_) +
                        popular * scorer_.popularity_[items_[slot]] + kLeastScore;
    scores[slot] = is_allowed(items_[slot]) ? score : 0;
  }
  for (const Entry& entry : entries_) {
    float& score = scores[slots_[entry.item]];
    if (score > 0) score += weights[others + kOwnLane] * own_score(entry);
  }
}

void Evidence::choose_candidates(Offset row) {
  const Query& query = *query_;
  const auto row_of = [&](Sparse table) {
    return table.rows() > 0 ? table[row] : Span<const Code>{};
  };
  const Span<const Code> allow = row_of(query.allow), deny = row_of(query.deny);
  for (const Code item : allow) slot_for(item);
  // If the user rules out much of the head, the next most popular items fill the list.
  Offset missing = query.depth + entries_.size() + deny.size - head_.size;
  const std::vector<Code>& order = scorer_.by_popularity_;
  const bool has_more = head_.size >= query.depth && query.allow.rows() <= 0;
  for (std::size_t at = has_more ? head_[head_.size - 1] + 1 : order.size();
       at < order.size() && missing > 0; ++at) {
    if (is_allowed(order[at])) slot_for(order[at]), --missing;
  }
  score_slots();

  if (query.allow.rows() > 0) {
    spare_scores_.assign(shortlist_scores.size(), 0);
    for (const Code item : allow) spare_scores_[slots_[item]] = shortlist_scores[slots_[item]];
    shortlist_scores.swap(spare_scores_);
  }
  for (const Code item : deny) {
    if (slots_[item] >= 0) shortlist_scores[slots_[item]] = 0;
  }
  // Seen items have their own quota, so that they cannot crowd out the others.
  spare_scores_.assign(round_up(entries_.size()), 0);
  for (std::size_t at = 0; at < entries_.size(); ++at) {
    if (entries_[at].own[0] > 0)
      std::swap(spare_scores_[at], shortlist_scores[slots_[entries_[at].item]]);
  }
  candidates.clear();
  select_best(span_of(shortlist_scores), query.depth, candidates);
  if (query.exclude_seen) return;
  spare_slots_.clear();
  select_best(span_of(spare_scores_), query.seen_depth, spare_slots_);
  for (const Code at : spare_slots_) candidates.push_back(slots_[entries_[at].item]);
  for (std::size_t at = 0; at < entries_.size(); ++at)
    shortlist_scores[slots_[entries_[at].item]] += spare_scores_[at];
}

Matrix<float> Evidence::describe(const std::vector<Code>& slots) {
  const Offset rows = slots.size(), width = signals_.width();
  features_.resize(rows * width);
  for (Offset row = 0; row < rows; ++row) {
    const Code ahead = items_[slots[std::min(row + 3, rows - 1)]];
    prefetch_row(signals_.als.items[ahead], rank_);
    prefetch_row(signals_.item_columns[ahead], signals_.item_columns.cols);
    describe(slots[row], &features_[row * width]);
  }
  return {features_.data(), rows, width};
}

void Evidence::describe(Code slot, float* row) {
  const Code item = items_[slot];
  const float* columns = signals_.item_columns[item];
  float* const fixed = row + 2 * lanes_;
  store(fixed, Eight{});
  if (rank_ > 0) {
    const float* factors = signals_.als.items[item];
    Eight all{}, leading{}, recent[2] = {};
    for (int k = 0; k < rank_; k += 8) {
      all += load8(factors + k) * load8(taste_ + k);
      if (k < kLeadingRank) leading = all;
      for (int speed = 0; speed < 2; ++speed)
        recent[speed] += load8(factors + k) * load8(recent_[speed] + k);
    }
    fixed[kFactorScore] = sum8(all);
    fixed[kLeadingScore] = sum8(leading);
    for (int speed = 0; speed < 2; ++speed) {
      fixed[kLatestCosine + speed] =
          sum8(recent[speed]) * scorer_.inverse_lengths_[item] * inverse_recent_lengths_[speed];
    }
  }
  if (signals_.content_factors.cols > 0) {
    fixed[kContentScore] = dot8(signals_.content_factors[item], taste_, rank_);
    fixed[kContentCosine] =
        fixed[kContentScore] * scorer_.inverse_content_lengths_[item] * inverse_taste_length_;
  }
  if (const Weighted& terms = signals_.terms; signals_.term_count > 0) {
    float cosine = 0;
    for (Offset at = terms.pattern.starts[item]; at < terms.pattern.starts[item + 1]; ++at)
      cosine += terms.value(at) * term_weights_[terms.pattern.columns[at]];
    fixed[kTermCosine] = std::sqrt(cosine);
  }

  Eight own{};
  float own_lane = 0;
  if (entry_of_[slot] >= 0 && signals_.uses_own_history) {
    const Entry& entry = entries_[entry_of_[slot]];
    own = rough_log(1 + 4 * load8(entry.own));
    own[0] = entry.own[0] > 0;
    own[kTimeSinceSeen - kSeen] = -rough_log(0.001f + entry.own[kTimeSinceSeen - kSeen] / 2);
    own_lane = own_score(entry);
  }
  store(fixed + kSeen, own);

  const DomainUse& domain = domain_use_[signals_.domains[item]];
  store(fixed + kHistoryLength, load8(user_features_));
  fixed[kDomainCount] = rough_log(1 + domain.count);
  fixed[kRecentDomainShare] = domain.recent_share;
  fixed[kEraGap] = std::min((last_era_ - columns[kEra]) / (columns[kEraSpread] + 0.02f), 5.0f);
  for (int at = 0; at < signals_.item_columns.cols; at += 8)
    store(fixed + kFixedFeatures + at, load8(columns + at));

  const Eight others{0,
                     0,
                     0,
                     0,
                     kFactorUnit * std::max(fixed[kFactorScore], 0.0f),
                     kFactorUnit * std::max(fixed[kContentScore], 0.0f),
                     kPopularUnit * columns[kPopularity],
                     own_lane};
  Eight mixed{};
  for (int lane = 0; lane < lanes_; lane += 8) {
    const Eight values = load8(votes(slot) + lane) + (lane + 8 == lanes_ ? others : Eight{});
    const Eight shares = values * load8(inverse_best_ + lane);
    store(row + lane, rough_log(values + kVoteFloor));
    store(row + lanes_ + lane, root(shares));
    mixed += shares * load8(query_->mix.data + lane);
  }
  fixed[kShortlistScore] = rough_log(sum8(mixed) + kLeastScore);
}

}  // namespace xdcf::ranking
