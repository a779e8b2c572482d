// The features of a candidate: their names, and their places in its row. Python and model files
// know them by name alone, so this is the only place that has their order.
#pragma once

#include "core/ranking/signals.hpp"

namespace xdcf::ranking {

// The user, and the item's fit with the user's domains and dates.
enum ContextFeature {
  kConstant,
  kHistoryLength,
  kVisits,
  kTimeAway,
  kUsualPopularity,
  kCurrentLength,
  kDomainCount,
  kRecentDomainShare,
  kDateGap,
  kDateDistance,
  kContextFeatures
};

// The user's own events with the item. The first eight are one vector.
enum OwnFeature {
  kSeen,
  kTimesSeen,
  kSeenLately,
  kSeenThisSeason,
  kTimeSinceSeen,
  kOtherKinds,
  kRecentVisits,
  kQuantity,
  kOwnLogScore,
  kOwnRelativeScore,
  kVisitsSince,
  kVisitShare,
  kOwnInterval,
  kOwnFeatures
};

// The last two need events that have an order. Embeddings in another's space have the first four,
// and then the cosine again where they stand in for that other, which alone the first stage sees.
enum EmbeddingFeature {
  kScore,
  kLogScore,
  kRelativeScore,
  kCosine,
  kLeadingScore,
  kLatestCosine,
  kRecentCosine,
  kStandInCosine = kLeadingScore
};

// A row holds the item's columns, and then these blocks.
struct Layout {
  explicit Layout(const Signals& signals);

  int width() const { return names.size(); }

  std::vector<std::string> names;
  std::vector<bool> is_cheap;  // cheap enough for every item of the pool, so it may pick candidates

  int context, own;
  // A link score sums one table's links from the history, under one weighting. Each gives two
  // features: its logarithm, and the root of its share of the user's best.
  int link_logs, link_shares, link_scores = 0;
  std::vector<int> first_link_score;  // by table
  std::vector<int> embeddings;
  int sparse_embeddings, market_columns;

 private:
  void add(const std::string& name, bool cheap);
};

}  // namespace xdcf::ranking
