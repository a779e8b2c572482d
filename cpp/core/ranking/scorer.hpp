// Lists in two stages: a weighted sum of cheap features picks candidates from a pool of items, and
// the blend ranks them.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>

#include "core/ranking/blend.hpp"
#include "core/ranking/embedding_index.hpp"
#include "core/ranking/features.hpp"
#include "core/ranking/query.hpp"

namespace xdcf::ranking {

class Workspace;

// The first stage.
struct Retrieval {
  Span<const float> weights;        // by feature
  Span<const float> biases;         // by item: the part of the sum that is the same for every user
  Span<const float> market_biases;  // and the part of each row of the markets' columns
  Offset depth, seen_depth;         // how many candidates are new to the user, and how many seen
  bool is_sequential;               // the blend is for the next event, and so uses every part
  Offset length = 0;                // of the list; 0 for a training example

  // So that a list begins with each shorter one, its first entries are always chosen among the same
  // candidates. Each later tier doubles the list, and adds candidates from the same pool.
  static constexpr Offset kFirstEntries = 50, kLongestPage = 400;
  static Offset tier_end(Offset place) {
    Offset end = kFirstEntries;
    while (end <= place) end *= 2;
    return end;
  }
  Offset depth_at(Offset place) const {
    if (length == 0) return depth;
    const Offset end = std::min(tier_end(place), kLongestPage);
    return std::max(depth, end > kFirstEntries ? 2 * end : end);
  }
  Offset seen_depth_at(Offset place) const {
    return length == 0 ? seen_depth : std::max(seen_depth, std::min(tier_end(place), kLongestPage));
  }
};

constexpr int kHeadRows = 16;

// The second stage.
struct Ranking {
  Blend blend;
  Matrix<const float> limits;  // the least and the greatest value of each feature in training
  // Added to the blend's output. By item: the first row for an empty history, else the second.
  Matrix<const float> offsets;
  float owned_offset;  // for an item that the user has
  // They foretell the logarithm of the sum of all items beyond the head: one for each feature, and
  // the last for the head's weaker half. Without them, an output is the logarithm of odds.
  Span<const float> total_weights;
};

// The rows of an example beyond its candidates: answers, and samples of the pool and of the rest.
constexpr int kAnswerRows = 10, kPoolRows = 16, kOutsideRows = 6;
constexpr int kSampledRows = kAnswerRows + kPoolRows + kOutsideRows;

class Scorer {
 public:
  explicit Scorer(Signals signals);
  ~Scorer();

  const Signals& signals() const { return signals_; }
  const Layout& layout() const { return layout_; }

  void top(const Query& query, const Retrieval& retrieval, const Ranking& ranking,
           const Lists& lists, const Workers& workers) const;

  // A candidate that is an answer has that answer's value for its label.
  void write_examples(const Query& query, const Retrieval& retrieval, Weighted answers,
                      std::uint64_t seed, const Examples& examples, const Workers& workers) const;

 private:
  friend class Workspace;

  template <class Work>
  void for_each_user(const Query& query, const Retrieval& retrieval, const Workers& workers,
                     Work work) const;

  const Signals signals_;
  const Layout layout_;
  const Shelf shelf_;  // of all its items
  double total_popularity_ = 1e-9;
  std::vector<EmbeddingIndex> indexes_;  // by embeddings
  // What the first stage needs of an item, together in memory.
  struct ItemFacts {
    float mean_date, inverse_spread;
    Domain domain;
    bool is_member;
  };
  std::vector<ItemFacts> facts_;
  bool facts_differ_ = false;
  // Workspaces are kept between calls: fresh memory would cost more than one user's whole list.
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace xdcf::ranking
