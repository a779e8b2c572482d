// Embeddings prepared for search: quantised directions, and an inverted index of cells.
#pragma once

#include "core/ranking/signals.hpp"

namespace xdcf::ranking {

// The dimensions are sorted by strength. The first few give a score of their own, and a sketch of
// more of them, a byte each, is enough to pick candidates.
constexpr int kLeadingRank = 32, kSketchRank = 64;
// An item's sketch is its direction times the first. A user's probe is scaled by the second.
constexpr float kSketchUnit = 160, kProbeUnit = 512;

struct alignas(64) Sketch {
  std::int8_t values[kSketchRank];
};

struct alignas(64) Probe {
  std::int16_t values[kSketchRank];
};

struct EmbeddingIndex {
  EmbeddingIndex(const Embeddings& embeddings, const std::vector<std::vector<Code>>& cell_items);

  // Takes the sketches of these embeddings, which come so many places later, for items with none.
  void add_sketches(const Embeddings& embeddings, const EmbeddingIndex& index, int later);

  const std::uint8_t* source_bytes() const { return sources.empty() ? nullptr : sources.data(); }

  std::vector<float> inverse_lengths;  // by item

  // Only where the embeddings have their own space. An item is sketched once in each space, by the
  // first embeddings that give it a vector, and `sources` says how much later those come, if any
  // do.
  std::vector<Sketch> sketches;
  std::vector<std::uint8_t> sources;

  std::vector<Sketch> centroids;  // by cell: the mean of its items' vectors
};

}  // namespace xdcf::ranking
