// Exposure: how likely a user is to pick an item up at all, from who rated what. It blends factors,
// item neighbours and popularity. Items fall into groups (their domains), and a user's absence from
// a whole group is missing data, not dislike.
#pragma once

#include <vector>

#include "core/base/dense.hpp"

namespace xdcf::exposure {

constexpr int kMaxRank = 256;

// Weighted least squares (Hu, Koren and Volinsky, 2008) for one side's factors, given the other's.
// A seen entry is 1 with weight `confidence`, and the rest of a row's groups 0 with weight 1.
struct LeastSquares {
  Matrix<const float> other;
  Matrix<const float> grams;  // a row for each group: the Gram matrix of `other` over it
  float confidence, ridge;
  int steps;  // of conjugate gradients

  // Improves one row's factors in place.
  void solve(Span<const Code> seen, const float* gram, float* own) const;
};

void solve_factors(const LeastSquares& problem, Sparse seen, Sparse groups, Matrix<float> own,
                   const Workers& workers);

// Each item's strongest neighbours by a walk from item to user to item (RP3beta; Paudel et al.,
// 2016). Row j gets the highest  sum over common users of user_weight * item_weight(neighbour),
// padded with -1. An item whose walk would pass `budget` steps uses a spread of its users.
void find_neighbours(Sparse by_item, Sparse by_user, Span<const float> user_weights,
                     Span<const float> item_weights, Offset budget, Matrix<Code> neighbours,
                     Matrix<float> weights, const Workers& workers);

// The weights of the three signals. The neighbours' votes are first divided by the square root of
// the number of items that the user has seen.
struct Blend {
  float factors, neighbours, popularity;
};

// A user who has seen nothing of a group gets `absent` there. For one who has seen n items of it,
// `present` has the share n / (n + halfway), and `thin` the rest. The share `focus` of that user's
// factors and votes comes from those n items alone, and the rest from all that the user has seen.
struct Mix {
  Blend present, thin, absent;
  float halfway, focus;
};

struct User {
  const float* factors;
  Span<const Code> seen;
};

struct Query {
  Span<const User> users;
  Span<const std::uint8_t> allowed;  // by item; empty allows all
  bool exclude_seen;
  Span<const Mix> mixes;  // by group
  float power;            // see `top`
  LeastSquares focusing;  // finds a user's factors within one group, if there are several
};

// Exact top-k over all items. They are laid out in tiles, by group and falling length of their
// factors, so that a bound on each tile's scores skips most of a long tail.
class Ranker {
 public:
  Ranker(Matrix<const float> factors, Span<const Domain> groups, Offset group_count,
         Span<const float> popularity, Sparse neighbours, Span<const float> neighbour_weights);

  Offset item_count() const { return place_of_.size(); }
  Offset group_count() const { return group_tiles_.size() - 1; }
  int rank() const { return rank_; }

  // Rows of `items` are padded with -1. A score is the blend, bent so that it stays positive and
  // keeps its order, to the query's power.
  void top(const Query& query, Matrix<Code> items, Matrix<float> scores,
           const Workers& workers) const;

 private:
  friend class Search;

  int rank_;
  std::vector<Offset> group_tiles_;  // where each group's tiles start
  std::vector<Code> item_at_, place_of_;
  std::vector<Domain> group_of_tile_;
  std::vector<float> tiles_;       // tile, factor, item
  std::vector<float> popularity_;  // by place
  struct Most {
    float length, popularity;
  };
  std::vector<Most> most_;  // by tile
  struct Link {
    Code place;
    float weight;
  };
  std::vector<Offset> link_starts_;
  std::vector<Link> links_;
};

}  // namespace xdcf::exposure
