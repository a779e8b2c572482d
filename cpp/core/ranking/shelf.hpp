// Where candidates are searched for: all of a scorer's items, or those that pass a filter.
#pragma once

#include "core/ranking/signals.hpp"

namespace xdcf::ranking {

// With a shelf of its own, a narrow filter is searched as if the other items did not exist. One
// takes a pass over the items to build, and then serves any number of requests.
struct Shelf {
  // `allowed` and `boosts` are by item, as in Query. Either may be empty.
  Shelf(const Signals& signals, Span<const std::uint8_t> allowed, Span<const float> boosts);

  std::vector<Code> by_popularity;                    // times the boost
  std::vector<std::vector<Code>> by_market;           // each one's listed items, in the same order
  std::vector<std::vector<std::vector<Code>>> cells;  // by embeddings and by cell, its items
};

}  // namespace xdcf::ranking
