// Tables of each item's strongest links to other items.
#pragma once

#include <vector>

#include "core/base/parallel.hpp"

namespace xdcf::ranking {

// A sparse matrix of positive values. Without values, every entry is 1.
struct Weighted {
  Sparse pattern;
  Span<const float> values;

  float value(Offset entry) const { return values.size ? values[entry] : 1; }
};

// Which of a row's sums are kept.
struct Pruning {
  Span<const float> column_weights;  // each sum is multiplied by its column's
  Span<const Code> most;             // by row
  // By item. If given, a row keeps its most within its own domain, and as many in the others.
  Span<const Domain> domains;
  bool square;    // rows and columns are the same things, and none is linked to itself
  Offset budget;  // a row that would take more additions than this uses a spread of its entries
};

// Consecutive rows, each with its strongest link first.
struct LinkRows {
  std::vector<Offset> counts;
  std::vector<Code> columns;
  std::vector<float> values;
};

// The largest entries in each row of left * right.
std::vector<LinkRows> top_products(Weighted left, Weighted right, const Pruning& pruning,
                                   const Workers& workers);

// out = left * right in full, for a `right` of ones with few columns.
void all_products(Weighted left, Sparse right, Matrix<float> out, const Workers& workers);

// Regresses each item on those in its row of `products`, which has their weighted counts of shared
// users: one sweep of coordinate descent in the row's order, with no weight below 0. A row whose
// items have over `budget` users in all is fitted on a stretch of the users.
void regress_rows(Weighted products, Weighted by_item, Code user_count, Span<const float> ridges,
                  Offset budget, Span<float> weights, const Workers& workers);

// How an event counts for one that is some steps from it.
struct Window {
  int steps;
  float decay, backward;  // the factor for each step, and for coming before
  float seconds;          // an event this far away in time counts half as much extra
};

// For each item, those that most often follow it in these users' events. Links lead from the events
// that are marked in `sources` to those in `targets`, and a step is an event of either.
std::vector<LinkRows> top_transitions(Sparse by_user, Span<const double> times,
                                      Span<const bool> sources, Span<const bool> targets,
                                      Window window, const Pruning& pruning,
                                      const Workers& workers);

}  // namespace xdcf::ranking
