// A workspace's market: its listings, and the best sellers that begin every user's pool.
#include <algorithm>

#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {

void Workspace::begin(const Query& query, const Retrieval& retrieval, Domain market) {
  query_ = &query;
  retrieval_ = &retrieval;
  shelf_ = query.shelf ? query.shelf : &scorer_.shelf_;
  const Sparse listings = signals_.markets.listings;
  if (market != market_) {
    for (const Code item : market_ < 0 ? Span<const Code>{} : listings[market_])
      listings_[item] = -1;
    for (Offset at = 0; market >= 0 && at < listings[market].size; ++at)
      listings_[listings[market][at]] = listings.starts[market] + at;
  }
  market_ = market;
  other_row_ = market < 0 ? signals_.markets.columns.rows - 1 : listings.columns.size + market;
  is_closed_ = market >= 0 && signals_.markets.is_closed && listings[market].size > 0;

  const std::vector<EmbeddingIndex>& indexes = scorer_.indexes_;
  const bool has_cells = std::any_of(indexes.begin(), indexes.end(),
                                     [](const auto& index) { return !index.centroids.empty(); });
  const Offset share = query.allow.rows() > 0 ? 0 : has_cells ? kPopularShare : kPopularShareAlone;
  shrink_pool(0);
  add_to_pool(most_popular(kSharedPopular, false));
  unfiltered_count_ = pool_size_;
  // A small shelf costs less to pool whole than to search.
  const Offset shelved = shelf_->by_popularity.size();
  pools_whole_shelf_ = query.shelf && share > 0 && shelved <= kPopularShareAlone * retrieval.depth;
  const Span<const Code> popular =
      most_popular(pools_whole_shelf_ ? shelved : share * retrieval.depth, true);
  add_to_pool(popular);
  popular_count_ = pool_size_, allowed_popular_ = popular.size;
}

Span<const Code> Workspace::most_popular(Offset most, bool filters) {
  const Shelf& shelf = filters ? *shelf_ : scorer_.shelf_;
  if (market_ < 0 && (!filters || query_->allowed.size == 0))
    return {shelf.by_popularity.data(), std::min<Offset>(most, shelf.by_popularity.size())};
  std::vector<Code>& items = spare_slots_;
  items.clear();
  const auto add = [&](const std::vector<Code>& order, auto is_new) {
    for (std::size_t at = 0; at < order.size() && Offset(items.size()) < most; ++at) {
      if (is_new(order[at]) && (!filters || allows(order[at]))) items.push_back(order[at]);
    }
  };
  if (market_ >= 0) add(shelf.by_market[market_], [](Code) { return true; });
  if (!is_closed_)
    add(shelf.by_popularity, [&](Code item) { return market_ < 0 || listings_[item] < 0; });
  return span_of(items);
}

}  // namespace xdcf::ranking
