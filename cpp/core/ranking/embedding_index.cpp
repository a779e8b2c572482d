#include "core/ranking/embedding_index.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/eight.hpp"

namespace xdcf::ranking {
namespace {

// A short vector says little, so it is not stretched all the way to length 1.
std::vector<float> inverse_lengths_of(Matrix<const float> vectors) {
  std::vector<float> squares(vectors.rows);
  for (Offset row = 0; row < vectors.rows; ++row)
    squares[row] = dot8(vectors[row], vectors[row], vectors.cols);
  const float mean = std::accumulate(squares.begin(), squares.end(), 0.0) / (vectors.rows + 1);
  for (float& square : squares) square = 1 / std::sqrt(square + 0.02f * mean + 1e-12f);
  return squares;
}

Sketch sketch_of(const float* vector, int rank, float scale) {
  Sketch sketch{};
  for (int k = 0; k < std::min(rank, kSketchRank); ++k)
    sketch.values[k] = std::min(127.0f, std::max(-127.0f, scale * vector[k]));
  return sketch;
}

}  // namespace

EmbeddingIndex::EmbeddingIndex(const Embeddings& embeddings,
                               const std::vector<std::vector<Code>>& cell_items)
    : inverse_lengths(inverse_lengths_of(embeddings.items)) {
  const int rank = std::min<int>(embeddings.items.cols, kSketchRank);
  std::vector<float> means(cell_items.size() * rank);
  float largest = 1e-12f;
  for (std::size_t cell = 0; cell < cell_items.size(); ++cell) {
    for (const Code item : cell_items[cell])
      add_scaled(&means[cell * rank], 1.0f / cell_items[cell].size(), embeddings.items[item], rank);
  }
  for (const float value : means) largest = std::max(largest, std::abs(value));
  for (std::size_t cell = 0; cell < cell_items.size(); ++cell)
    centroids.push_back(sketch_of(&means[cell * rank], rank, 127 / largest));
}

void EmbeddingIndex::add_sketches(const Embeddings& embeddings, const EmbeddingIndex& index,
                                  int later) {
  const Matrix<const float> vectors = embeddings.items;
  sketches.resize(vectors.rows);
  if (later > 0) sources.resize(vectors.rows);
  for (Code item = 0; item < vectors.rows; ++item) {
    const auto& values = sketches[item].values;
    const auto is_set = [](int value) { return value != 0; };
    if (later > 0 && std::any_of(values, values + kSketchRank, is_set)) continue;
    sketches[item] =
        sketch_of(vectors[item], vectors.cols, kSketchUnit * index.inverse_lengths[item]);
    if (later > 0) sources[item] = later;
  }
}

}  // namespace xdcf::ranking
