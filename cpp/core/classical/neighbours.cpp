#include "core/classical/neighbours.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/ranking/topk.hpp"

namespace xdcf::classical {
namespace {

// A similarity below this is rounding error around zero.
constexpr float kLeastSimilarity = 1e-6f;

// Sums over the items that two users share, of the first's value x and the second's y.
struct Moments {
  double count = 0, x = 0, y = 0, xx = 0, yy = 0, xy = 0;

  float weight(float shrink) const {
    const double spread_x = count * xx - x * x, spread_y = count * yy - y * y;
    if (spread_x <= 1e-9 * count * xx || spread_y <= 1e-9 * count * yy) return 0;
    return (count * xy - x * y) / std::sqrt(spread_x * spread_y) * (count / (count + shrink));
  }
};

struct Cosine {
  double product = 0, square = 0;

  float against(double own_square) const {
    return square > 1e-12 && own_square > 1e-12 ? product / std::sqrt(square * own_square) : 0;
  }
};

// Each column of `fill` against one row. Returns the row's own sum of squares.
template <class GroupOf>
double cosines(Valued rows, Offset row, Matrix<const float> fill, GroupOf group_of,
               std::vector<Cosine>& found) {
  found.assign(fill.cols, {});
  double own_square = 0;
  for (Offset at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
    const double value = rows.values[at];
    const float* filled = fill[group_of(rows.columns[at])];
    own_square += value * value;
    for (Offset column = 0; column < fill.cols; ++column) {
      found[column].product += value * filled[column];
      found[column].square += static_cast<double>(filled[column]) * filled[column];
    }
  }
  return own_square;
}

}  // namespace

void pearson_means(Valued by_user, Valued by_item, Sparse wanted, Offset k, float shrink,
                   float damping, Span<float> means, const Workers& workers) {
  struct Vote {
    float weight, value;
    Code user;
  };
  struct Scratch {
    std::vector<Moments> moments;
    std::vector<float> weights;
    std::vector<Code> met;
    std::vector<Vote> votes;
  };
  std::vector<Scratch> scratches(workers.threads());
  workers.parallel_for(wanted.rows(), 8, [&](Offset begin, Offset end, int worker) {
    auto& [moments, weights, met, votes] = scratches[worker];
    for (Offset user = begin; user < end; ++user) {
      if (wanted[user].size == 0) continue;
      moments.resize(by_user.rows());
      weights.resize(by_user.rows());
      for (Offset at = by_user.starts[user]; at < by_user.starts[user + 1]; ++at) {
        const Code item = by_user.columns[at];
        const double x = by_user.values[at];
        for (Offset rater = by_item.starts[item]; rater < by_item.starts[item + 1]; ++rater) {
          const double y = by_item.values[rater];
          Moments& sums = moments[by_item.columns[rater]];
          if (sums.count == 0) met.push_back(by_item.columns[rater]);
          sums = {sums.count + 1,  sums.x + x,      sums.y + y,
                  sums.xx + x * x, sums.yy + y * y, sums.xy + x * y};
        }
      }
      for (const Code other : met) weights[other] = moments[other].weight(shrink);
      weights[user] = 0;

      for (Offset at = wanted.starts[user]; at < wanted.starts[user + 1]; ++at) {
        const Code item = wanted.columns[at];
        if (static_cast<Offset>(votes.size()) < by_item[item].size)
          votes.resize(by_item[item].size);
        Offset count = 0;
        for (Offset rater = by_item.starts[item]; rater < by_item.starts[item + 1]; ++rater) {
          const Code other = by_item.columns[rater];
          votes[count] = {weights[other], by_item.values[rater], other};
          count += weights[other] > kLeastSimilarity;
        }
        if (count > k) {
          std::nth_element(votes.begin(), votes.begin() + k, votes.begin() + count,
                           [](const Vote& a, const Vote& b) {
                             return a.weight != b.weight ? a.weight > b.weight : a.user < b.user;
                           });
        }
        double total = 0, weight = damping;
        for (Offset place = 0; place < std::min(count, k); ++place) {
          total += static_cast<double>(votes[place].weight) * votes[place].value;
          weight += votes[place].weight;
        }
        means[at] = count > 0 ? total / weight : NAN;
      }
      for (const Code other : met) moments[other] = {}, weights[other] = 0;
      met.clear();
    }
  });
}

void smoothed_neighbours(Smoothed matrix, Valued by_item, float share, Matrix<Code> neighbours,
                         Matrix<float> similarities, const Workers& workers) {
  const Valued& by_user = matrix.by_user;
  const double filled_weight = matrix.smoothing, real_weight = 1 - filled_weight;
  std::vector<std::vector<Code>> members(matrix.fill.cols);
  Offset population = 0;
  for (Code user = 0; user < by_user.rows(); ++user) {
    if (by_user[user].size > 0) members[matrix.cluster[user]].push_back(user), ++population;
  }

  struct Scratch {
    std::vector<Cosine> of_cluster, of_user;
    std::vector<Code> met, met_by, order;
    std::vector<char> searched;
    Leaders leaders;
  };
  std::vector<Scratch> scratches(workers.threads());
  workers.parallel_for(by_user.rows(), 8, [&](Offset begin, Offset end, int worker) {
    auto& [of_cluster, of_user, met, met_by, order, searched, leaders] = scratches[worker];
    of_user.resize(by_user.rows());
    met_by.resize(by_user.rows(), -1);
    order.resize(members.size());
    for (Code user = begin; user < end; ++user) {
      const double own_square = cosines(
          by_user, user, matrix.fill, [&](Code item) { return matrix.group[item]; }, of_cluster);
      const auto nearness = [own_square, &sums = of_cluster](Code cluster) {
        return sums[cluster].against(own_square);
      };
      std::iota(order.begin(), order.end(), 0);
      if (share < 1) {
        std::stable_sort(order.begin(), order.end(),
                         [&](Code a, Code b) { return nearness(a) > nearness(b); });
      }
      searched.assign(members.size(), false);
      Offset reached = 0;
      for (const Code cluster : order) {
        if (share < 1 && reached > 0 && reached >= share * population) break;
        searched[cluster] = true;
        reached += members[cluster].size();
      }

      // Another user starts as their cluster's fill, and each shared item replaces one term.
      for (Offset at = by_user.starts[user]; at < by_user.starts[user + 1]; ++at) {
        const Code item = by_user.columns[at];
        const float* fill = matrix.fill[matrix.group[item]];
        for (Offset rater = by_item.starts[item]; rater < by_item.starts[item + 1]; ++rater) {
          const Code other = by_item.columns[rater], cluster = matrix.cluster[other];
          if (!searched[cluster] || other == user) continue;
          if (met_by[other] != user) {
            met_by[other] = user;
            met.push_back(other);
            of_user[other] = {filled_weight * of_cluster[cluster].product,
                              filled_weight * filled_weight * of_cluster[cluster].square};
          }
          const double real = real_weight * by_item.values[rater];
          const double filled = filled_weight * fill[cluster];
          of_user[other].product += by_user.values[at] * (real - filled);
          of_user[other].square += real * real - filled * filled;
        }
      }

      leaders.reset(neighbours.cols);
      for (const Code other : met) {
        const float similarity = of_user[other].against(own_square);
        if (similarity > kLeastSimilarity) leaders.offer(similarity, other);
      }
      met.clear();
      // The members who share no item with the user all tie, so the first few stand for them.
      for (const Code cluster : order) {
        const float similarity = nearness(cluster);
        if (!searched[cluster] || filled_weight == 0 || !(similarity > kLeastSimilarity)) continue;
        Offset offered = 0;
        for (const Code other : members[cluster]) {
          if (met_by[other] == user || other == user) continue;
          leaders.offer(similarity, other);
          if (++offered == neighbours.cols) break;
        }
      }
      leaders.write(neighbours[user], similarities[user]);
    }
  });
}

void smoothed_means(Smoothed matrix, Matrix<const Code> neighbours,
                    Matrix<const float> similarities, Span<const Code> users,
                    Span<const Code> items, Span<float> means, const Workers& workers) {
  workers.parallel_for(users.size, 1024, [&](Offset begin, Offset end, int) {
    for (Offset pair = begin; pair < end; ++pair) {
      const Code user = users[pair], item = items[pair];
      const float* fill = matrix.fill[matrix.group[item]];
      double total = 0, weights = 0;
      for (Offset place = 0; place < neighbours.cols && neighbours[user][place] >= 0; ++place) {
        const Code other = neighbours[user][place];
        const Span<const Code> rated = matrix.by_user[other];
        const Code* found = std::lower_bound(rated.begin(), rated.end(), item);
        const bool real = found != rated.end() && *found == item;
        const double weight =
            similarities[user][place] * (real ? 1 - matrix.smoothing : matrix.smoothing);
        total += weight * (real ? matrix.by_user.values[found - matrix.by_user.columns.data]
                                : fill[matrix.cluster[other]]);
        weights += weight;
      }
      means[pair] = weights > 0 ? total / weights : NAN;
    }
  });
}

void nearest_centres(Valued rows, Matrix<const float> centres, Span<Code> nearest,
                     const Workers& workers) {
  workers.parallel_for(rows.rows(), 256, [&](Offset begin, Offset end, int) {
    std::vector<Cosine> found;
    for (Offset row = begin; row < end; ++row) {
      const double own = cosines(rows, row, centres, [](Code item) { return item; }, found);
      const auto farther = [own](Cosine a, Cosine b) { return a.against(own) < b.against(own); };
      nearest[row] = std::max_element(found.begin(), found.end(), farther) - found.begin();
    }
  });
}

void nearest_codes(Valued rows, Span<const Code> group, Matrix<const float> codebook,
                   Span<Code> nearest, const Workers& workers) {
  workers.parallel_for(rows.rows(), 256, [&](Offset begin, Offset end, int) {
    std::vector<float> errors;
    for (Offset row = begin; row < end; ++row) {
      errors.assign(codebook.cols, 0);
      for (Offset at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
        const float value = rows.values[at], *codes = codebook[group[rows.columns[at]]];
        for (Offset code = 0; code < codebook.cols; ++code) {
          errors[code] += (value - codes[code]) * (value - codes[code]);
        }
      }
      nearest[row] = std::min_element(errors.begin(), errors.end()) - errors.begin();
    }
  });
}

}  // namespace xdcf::classical
