// Stochastic gradient descent on many threads with one result (Gemulla et al., 2011). Ratings are
// dealt into a fixed grid of user and item blocks. Blocks on one diagonal share no user and no
// item, so they can run side by side.
#pragma once

#include <memory>
#include <vector>

#include "core/base/parallel.hpp"

namespace xdcf {

struct Rating {
  Code user, item;
  float value;
};

class BlockGrid {
 public:
  // A `side` of 0 follows the number of ratings; 1 is plain serial descent.
  BlockGrid(Sparse rated, Span<const float> values, Offset item_count, int side,
            const Workers& workers);

  int side() const { return side_; }
  Offset user_count() const { return user_count_; }
  Offset item_count() const { return item_count_; }
  Span<const Rating> ratings() const { return {ratings_.get(), starts_.back()}; }

  // One pass in a new order. Calls visit(ratings, slot) on runs of each block, with `slot` below
  // side() and different for blocks that run together, and after_round() between diagonals.
  void epoch(std::uint64_t seed, int number, const Workers& workers,
             const std::function<void(Span<const Rating>, int)>& visit,
             const std::function<void()>& after_round = {});

 private:
  int side_;
  Offset user_count_, item_count_;
  std::vector<Offset> starts_;  // of each block, row by row
  std::unique_ptr<Rating[]> ratings_;
};

}  // namespace xdcf
