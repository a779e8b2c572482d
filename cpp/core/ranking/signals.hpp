// What a fitted ranker knows about the items: any number of columns, links and embeddings.
// Each has a twin of its name in ranking/parts.py, which says what the fields mean.
#pragma once

#include <string>
#include <vector>

#include "core/ranking/als.hpp"
#include "core/ranking/links.hpp"

namespace xdcf::ranking {

// One vector instruction adds a link to the scores under all of its table's weightings.
constexpr int kMaxWeightings = 4;
constexpr int kKinds = 256, kDomainLimit = 1 << 10;

// An event weighs exp(-later events * per_event - seconds * per_second), and more if well rated.
struct Weighting {
  std::string name;
  float per_event, per_second;
  bool by_rating;
  bool current_only;   // only the items of a cart or of a visit under way count
  bool evidence_only;  // only items with an event that is not wanted, such as a view
};

struct Links {
  Weighted table;
  std::vector<Weighting> weightings;
  bool from_profile;   // the rows are the terms of users' profiles, and not items
  bool from_listings;  // or the listings of markets
  bool is_sequential;
  Offset budget;
};

struct Embeddings {
  std::string name;
  Matrix<const float> items;
  // Solves for a user's vector. Without one, that is the mean direction of the history's items.
  Als solver;
  // The place of the embeddings whose user vector these use: their own, or an earlier one's.
  int space;
  Span<const Code> cells;  // by item, its cell of the inverted index or -1; may be empty
  int blocks = 0;          // so many domains take turns at the dimensions
  bool is_sequential = false;
};

struct SparseEmbeddings {
  std::string name;
  Weighted items;
  Offset width;
};

// Domains that sell the same products. A listing is a product in one market.
struct Markets {
  Sparse listings;  // by market, its products; no rows where there are no markets
  std::vector<std::string> column_names;
  // A row for each listing; then one for each market's other products, and one for no market.
  Matrix<const float> columns;
  Span<const float> lifts;  // by the same rows: the log of a product's share there over everywhere
  bool is_closed = false;   // a market lists nothing but its listings
  // Where each market has its own code for a product, the signals know one of those codes alone.
  Span<const Code> products;   // by item, that code; empty where the codes are shared
  Span<const Code> own_items;  // by listing, the market's code

  Code product_of(Code item) const { return products.size ? products[item] : item; }
};

struct Signals {
  Span<const std::uint8_t> members;  // by item: whether this ranker lists it and learns from it
  Span<const Domain> domains;        // by item
  std::vector<std::string> column_names;
  Matrix<const float> columns;  // a row for each item, padded to a multiple of eight
  std::vector<Links> links;
  std::vector<Embeddings> embeddings;
  std::vector<SparseEmbeddings> sparse_embeddings;
  Markets markets;
  // By item: the columns that the search and the features of the context need.
  Span<const float> popularity, log_users, mean_date, date_spread;
  Span<const float> kind_weights;  // what an event of each kind weighs, if it is not wanted
  bool uses_own_history, has_order, repeats;
  float span;       // the seconds that the events cover
  float visit_gap;  // the longest pause within a visit
};

}  // namespace xdcf::ranking
