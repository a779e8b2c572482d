// Which item of a history did most for an entry: the blend's slopes, followed back through the
// votes and the factors to the items that they came from.
#include <algorithm>
#include <cmath>

#include "core/base/eight.hpp"
#include "core/ranking/evidence.hpp"

namespace xdcf::ranking {
namespace {

// An item must raise the logarithm of an entry's chance by this much to be named.
constexpr float kLeastCredit = 0.01f;
// In each table. The item that did most is among the strongest links, so the rest are passed over.
constexpr Offset kLinksTraced = 2500;

}  // namespace

void Evidence::explain(const Blend& blend, Span<const Code> rows, std::uint8_t* reasons,
                       Code* because) {
  const Offset voters = voters_.size(), width = signals_.width();
  const int others = lanes_ - kOtherLanes;
  std::vector<float> slopes(width), by_lane(rows.size * lanes_), credits(rows.size * voters);
  std::vector<float> surprises(voters);
  const Als& als = signals_.als;
  for (Offset voter = 0; voter < voters && rank_ > 0; ++voter) {
    const float expected = dot8(taste_, als.items[voters_[voter]], rank_);
    surprises[voter] = als.confidence - (als.confidence - 1) * std::min(expected, 1.0f);
  }
  spare_slots_.assign(slot_count_, -1);  // each slot's place in the list
  for (Offset place = 0; place < rows.size; ++place) {
    const Code slot = candidates[rows[place]], item = items_[slot];
    spare_slots_[slot] = place;
    const float *row = &features_[rows[place] * width], *fixed = row + 2 * lanes_;
    blend.slopes(&units[Offset{rows[place]} * kUnits], slopes.data());
    const float* fixed_slopes = &slopes[2 * lanes_];
    float* lane_slopes = &by_lane[place * lanes_];
    for (int lane = 0; lane < lanes_; ++lane) {
      const float root = std::max(row[lanes_ + lane], 0.01f), unit = inverse_best_[lane];
      lane_slopes[lane] = slopes[lane] / (root * root / unit + kVoteFloor) +
                          unit * slopes[lanes_ + lane] / (2 * root);
    }
    if (rank_ == 0) continue;

    // The slope in a product with the user's factors, through its lane and its cosine.
    const auto slope_of = [&](Lane lane, Feature cosine, float inverse_length) {
      return (fixed[cosine] > 0) * kFactorUnit * lane_slopes[others + lane] +
             fixed_slopes[cosine] * inverse_length * inverse_taste_length_;
    };
    float pull[kMaxRank] = {};
    add_scaled(pull,
               fixed_slopes[kFactorScore] +
                   slope_of(kFactorLane, kFactorCosine, scorer_.inverse_lengths_[item]),
               als.items[item], rank_);
    add_scaled(pull, fixed_slopes[kLeadingScore], als.items[item], std::min(kLeadingRank, rank_));
    if (signals_.content_factors.cols > 0) {
      add_scaled(pull,
                 slope_of(kContentLane, kContentCosine, scorer_.inverse_content_lengths_[item]),
                 signals_.content_factors[item], rank_);
    }
    for (int k = 0; k < rank_; ++k) pull[k] /= diagonal_[k];
    float recency[2];
    for (int speed = 0; speed < 2; ++speed) {
      recency[speed] = signals_.has_order * fixed_slopes[kLatestCosine + speed] *
                       inverse_recent_lengths_[speed] * scorer_.inverse_lengths_[item];
    }
    for (Offset voter = 0; voter < voters; ++voter) {
      const float* factors = als.items[voters_[voter]];
      float& credit = credits[place * voters + voter];
      credit = surprises[voter] * dot8(pull, factors, std::min(rank_, kSketchRank));
      if (voter >= 16 || !signals_.has_order) continue;
      credit += (recency[0] + recency[1]) * scorer_.inverse_lengths_[voters_[voter]] *
                dot8(als.items[item], factors, rank_);
      for (int speed = 0; speed < 2; ++speed) recency[speed] *= kRecencyDecays[speed];
    }
  }

  const Offset links_each = std::max<Offset>(kLinksTraced / (voters + 1), 4);
  for (const Table& table : signals_.tables) {
    for (Offset voter = 0; voter < voters && !table.by_profile; ++voter) {
      const float* weights = &voter_weights_[voter * lanes_ + table.first_lane];
      if (*std::max_element(weights, weights + table.lanes) <= kNegligibleWeight) continue;
      const Span<const Code> links = links_to_follow(table, voters_[voter]);
      for (const Code& item : Span<const Code>{links.data, std::min(links.size, links_each)}) {
        const Code slot = slots_[item], place = slot < 0 ? -1 : spare_slots_[slot];
        if (place < 0) continue;
        const float strength = table.links.values[&item - table.links.pattern.columns.data];
        for (int lane = 0; lane < table.lanes; ++lane) {
          credits[place * voters + voter] +=
              strength * weights[lane] * by_lane[place * lanes_ + table.first_lane + lane];
        }
      }
    }
  }

  for (Offset place = 0; place < rows.size; ++place) {
    const Code slot = candidates[rows[place]];
    const float *first = credits.data() + place * voters,
                *best = std::max_element(first, first + voters);
    if (entry_of_[slot] >= 0) {
      reasons[place] = entries_[entry_of_[slot]].own[0] > 0 ? kSeenBefore : kLookedAt;
      because[place] = items_[slot];
    } else if (voters > 0 && *best > kLeastCredit) {
      reasons[place] = kSimilar;
      because[place] = voters_[best - first];
    }
  }
}

}  // namespace xdcf::ranking
