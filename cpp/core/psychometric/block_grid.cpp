#include "core/psychometric/block_grid.hpp"

#include <algorithm>
#include <numeric>

#include "core/base/random.hpp"

namespace xdcf {
namespace {

constexpr Offset kSmallestBlock = 4000;  // fewer ratings would not pay for moving their rows' cache
constexpr int kLargestSide = 128;
constexpr Offset kRun = 1 << 15;  // ratings between two chances to interrupt

int side_for(Offset ratings) {
  int side = 1;
  while (side < kLargestSide && 4 * side * side * kSmallestBlock <= ratings) side *= 2;
  return side;
}

// Cuts the items into `side` ranges with about as many ratings each.
std::vector<std::uint8_t> item_blocks(Span<const Code> items, Offset item_count, int side) {
  std::vector<std::uint32_t> counts(item_count);
  for (const Code item : items) ++counts[item];
  std::vector<std::uint8_t> blocks(item_count);
  Offset before = 0;
  for (Offset item = 0; item < item_count; before += counts[item++]) {
    blocks[item] = (before + counts[item] / 2) * side / (items.size + 1);
  }
  return blocks;
}

}  // namespace

BlockGrid::BlockGrid(Sparse rated, Span<const float> values, Offset item_count, int side,
                     const Workers& workers)
    : side_(side > 0 ? std::min(side, kLargestSide) : side_for(values.size)),
      user_count_(rated.rows()),
      item_count_(item_count),
      starts_(side_ * side_ + 1, values.size),
      ratings_(new Rating[values.size]) {
  const std::vector<std::uint8_t> block_of = item_blocks(rated.columns, item_count, side_);
  const auto first_user = [&](Offset band) {
    const Offset share = values.size * band / side_;
    return std::lower_bound(rated.starts.begin(), rated.starts.end(), share) - rated.starts.begin();
  };
  workers.parallel_for(side_, 1, [&](Offset band, Offset, int) {
    const Offset begin = first_user(band), end = first_user(band + 1);
    std::vector<Offset> next(side_ + 1);
    next[0] = rated.starts[begin];
    for (Offset at = next[0]; at < rated.starts[end]; ++at) ++next[block_of[rated.columns[at]] + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    std::copy_n(next.begin(), side_, starts_.begin() + band * side_);
    for (Code user = begin; user < end; ++user) {
      for (Offset at = rated.starts[user]; at < rated.starts[user + 1]; ++at) {
        ratings_[next[block_of[rated.columns[at]]]++] = {user, rated.columns[at], values[at]};
      }
    }
  });
}

void BlockGrid::epoch(std::uint64_t seed, int number, const Workers& workers,
                      const std::function<void(Span<const Rating>, int)>& visit,
                      const std::function<void()>& after_round) {
  std::vector<int> diagonals(side_);
  std::iota(diagonals.begin(), diagonals.end(), 0);
  Random(seed, number).shuffle(diagonals.data(), side_);
  for (const int diagonal : diagonals) {
    workers.parallel_for(side_, 1, [&](Offset band, Offset, int worker) {
      const Offset block = band * side_ + (band + diagonal) % side_;
      Rating* ratings = ratings_.get() + starts_[block];
      const Offset count = starts_[block + 1] - starts_[block];
      Random random(seed, number, block);
      for (Offset begin = 0; begin < count; begin += kRun) {
        if (worker == 0 && begin > 0) workers.poll();
        const Offset end = std::min(begin + kRun, count);
        for (Offset at = begin; at < end; ++at) {
          std::swap(ratings[at], ratings[at + random.below(count - at)]);
        }
        visit({ratings + begin, end - begin}, band);
      }
    });
    if (after_round) after_round();
  }
}

}  // namespace xdcf
