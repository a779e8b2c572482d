// A request for lists and its answer: the twins of Query and Lists in Python.
#pragma once

#include <vector>

#include "core/ranking/shelf.hpp"

namespace xdcf::ranking {

// One user's events, oldest first. Any column but the items may be null.
struct History {
  Span<const Code> items;
  const double* times = nullptr;
  const std::uint8_t *kinds = nullptr, *flags = nullptr;  // without flags, every event is wanted
  const float *quantities = nullptr, *stars = nullptr;
};

struct Query {
  std::vector<History> histories;
  Span<const Domain> markets;  // by history, or none; -1 is no market
  double now;
  Weighted profiles;                 // a row for each history, or none
  Span<const std::uint8_t> allowed;  // by item; empty allows all
  Sparse allow, deny, baskets;       // a row for each history, or none
  // They change the order of a list, and no score. Pins that pass the filters come first.
  Span<const float> boosts;  // by item, or empty
  Span<const Code> pins;
  const Shelf* shelf;  // of `allowed` and `boosts`; null stands for the scorer's own
  bool exclude_seen;
  bool is_visit;  // each history ends in a visit that is still under way
  bool is_again;  // scores are shares of what the user buys again

  Domain market_of(Offset row) const { return markets.size ? markets[row] : -1; }
};

enum Reason : std::uint8_t { kPopular, kSimilar, kBoughtBefore, kViewedBefore, kTaste, kTogether };

// Rows are padded with the item -1. Reasons are worked out only if `because` has columns.
struct Lists {
  Matrix<Code> items;
  Matrix<float> scores;
  Matrix<std::uint8_t> reasons;
  Matrix<Code> because;
};

}  // namespace xdcf::ranking
