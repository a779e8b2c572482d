#include "core/ranking/shelf.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/simd.hpp"

namespace xdcf::ranking {
namespace {

// So that a boost orders the items that have no sales too.
constexpr float kLeastBoostedShare = 1e-6f;

// Empties `shares`, and gives their items, the largest share first.
std::vector<Code> best_sellers(std::vector<std::pair<float, Code>>& shares) {
  std::sort(shares.begin(), shares.end(), [](const auto& a, const auto& b) {
    return a.first > b.first || (a.first == b.first && a.second < b.second);
  });
  std::vector<Code> items;
  for (const auto& [share, item] : shares) items.push_back(item);
  shares.clear();
  return items;
}

}  // namespace

Shelf::Shelf(const Signals& signals, Span<const std::uint8_t> allowed, Span<const float> boosts) {
  const Markets& markets = signals.markets;
  const auto boosted = [&](float share, Code item) {
    const float own = std::max(0.0f, share);
    return boosts.size ? std::max(0.0f, (own + kLeastBoostedShare) * boosts[item]) : own;
  };
  // Where shops have their own codes for a product, any of them puts it on the shelf.
  std::vector<std::pair<float, Code>> shares;
  std::vector<bool> is_shelved(signals.members.size);
  cells.resize(signals.embeddings.size());
  for (Code own = 0; own < signals.members.size; ++own) {
    while (own + 8 < allowed.size && load<std::uint64_t>(&allowed[own]) == 0) own += 8;
    if (allowed.size && !allowed[own]) continue;
    const Code item = markets.product_of(own);
    if (!signals.members[item] || is_shelved[item]) continue;
    is_shelved[item] = true;
    shares.push_back({boosted(signals.popularity[item], own), item});
    for (std::size_t at = 0; at < cells.size(); ++at) {
      const Code cell = signals.embeddings[at].cells.size ? signals.embeddings[at].cells[item] : -1;
      if (cell >= Code(cells[at].size())) cells[at].resize(cell + 1);
      if (cell >= 0) cells[at][cell].push_back(item);
    }
  }
  by_popularity = best_sellers(shares);

  const Sparse listings = markets.listings;
  for (Offset market = 0; market < listings.rows(); ++market) {
    for (Offset at = listings.starts[market]; at < listings.starts[market + 1]; ++at) {
      const Code item = listings.columns[at];
      if (!is_shelved[item]) continue;
      const float share = signals.popularity[item] * std::exp(markets.lifts[at]);
      shares.push_back(
          {boosted(share, markets.own_items.size ? markets.own_items[at] : item), item});
    }
    by_market.push_back(best_sellers(shares));
  }
}

}  // namespace xdcf::ranking
