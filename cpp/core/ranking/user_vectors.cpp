// The user in the space of each embedding.
#include <algorithm>
#include <cmath>

#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {
namespace {

float inverse_length(const std::vector<float>& vector) {
  return 1 / std::sqrt(dot8(vector.data(), vector.data(), vector.size()) + 1e-12f);
}

}  // namespace

void Workspace::embed_user(int space) {
  const Embeddings& embeddings = signals_.embeddings[space];
  const Matrix<const float> vectors = embeddings.items;
  const float* const inverse_lengths = scorer_.indexes_[space].inverse_lengths.data();
  const auto sum_directions = [&](std::vector<float>& sum, float weight, float decay) {
    sum.resize(vectors.cols);
    const float least = kNegligibleWeight * weight;
    with_rank(vectors.cols, [&](auto zeros, auto rank) {
      using Part = decltype(zeros);
      constexpr int kStep = kWidth<Part>;
      // Eight parts at a time, since embeddings without a solver may be of any width.
      for (int first = 0; first < rank; first += 8 * kStep) {
        const int parts = std::min<int>(8, (rank - first) / kStep);
        Part sums[8] = {};
        float own = weight;
        for (Offset at = 0; at < Offset(sources_.size()) && own > least; ++at) {
          const float scale = own * entries_[at].weight * inverse_lengths[sources_[at]];
          for (int k = 0; k < parts; ++k)
            sums[k] += scale * load<Part>(vectors[sources_[at]] + first + k * kStep);
          if (at + 1 >= basket_size_) own *= decay;
        }
        for (int k = 0; k < parts; ++k) store(&sum[first + k * kStep], sums[k]);
      }
    });
  };

  UserVectors& user = users_[space];
  user.diagonal.resize(vectors.cols, 1);
  if (embeddings.solver.items.cols > 0) {
    user.whole.resize(vectors.cols);
    embeddings.solver.solve(span_of(sources_), user.whole.data(), user.diagonal.data());
  } else {
    sum_directions(user.whole, 1 / std::max<float>(sources_.size(), 1), 1);
  }
  user.inverse_length = inverse_length(user.whole);
  for (int speed = 0; speed < 2; ++speed) {
    sum_directions(user.recent[speed], signals_.has_order, recency_decay(speed));
    user.inverse_recent_lengths[speed] = inverse_length(user.recent[speed]);
  }
  // The best score is not known without a pass over all items, so the user's own items stand in.
  float highest = 0;
  for (std::size_t at = 0; at < sources_.size(); at += sources_.size() / 32 + 1)
    highest = std::max(highest, dot(user.whole.data(), vectors[sources_[at]], vectors.cols));
  user.inverse_best = 1 / (kEmbeddingUnit * highest + 4 * kScoreFloor);
}

// The mean of the sources' sparse vectors, or zeros again where it was.
void Workspace::sum_sparse_embeddings(bool clears) {
  for (std::size_t place = 0; place < sparse_users_.size(); ++place) {
    const Weighted vectors = signals_.sparse_embeddings[place].items;
    float* const sums = sparse_users_[place].data();
    const float share = 1 / std::max<float>(sources_.size(), 1);
    for (const Code item : sources_) {
      const Offset begin = vectors.pattern.starts[item], end = vectors.pattern.starts[item + 1];
      if (clears) {
        for (Offset at = begin; at < end; ++at) sums[vectors.pattern.columns[at]] = 0;
      } else {
        for (Offset at = begin; at < end; ++at)
          sums[vectors.pattern.columns[at]] += share * vectors.value(at);
      }
    }
  }
}

}  // namespace xdcf::ranking
