#include "core/ranking/scorer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/random.hpp"
#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {
namespace {

// An answer from outside the pool counts this much. Its few sampled rivals seldom include the
// strongest, so at full weight the blend would overrate all such items.
constexpr float kOutsideAnswer = 0.25f;
constexpr float kLeastSpread = 0.02f;  // of an item's dates, as a share of the span

// Adds a sample of the pool's other slots, and their sample weights. They are drawn by their score,
// at even steps through the running total.
void sample_pool(const std::vector<float>& scores, Random& random, std::vector<Code>& slots,
                 float* sample_weights) {
  const double step = std::accumulate(scores.begin(), scores.end(), 0.0) / kPoolRows;
  double total = 0, next = step * random.uniform();
  for (Code slot = 0, drawn = 0; slot < Code(scores.size()) && drawn < kPoolRows; ++slot) {
    if (!((total += scores[slot]) > next)) continue;
    sample_weights[slots.size()] = std::max<float>(step / scores[slot], 1);
    slots.push_back(slot);
    next += step * (std::floor((total - next) / step) + 1);
    ++drawn;
  }
}

// Its latest events, which are read first.
void prefetch(const History& history) {
  const auto column = [&](const auto* values) {
    constexpr Offset kLine = 64 / sizeof *values;
    const Offset last = history.items.size - 1;
    for (Offset at = last; values && at >= std::max<Offset>(last - 128, 0); at -= kLine)
      __builtin_prefetch(values + at);
  };
  column(history.items.data), column(history.times), column(history.flags), column(history.stars);
}

// Every row is at least a vector wide, and its last vector may be clipped twice.
void clip(Matrix<float> features, Matrix<const float> limits) {
  const Offset last = features.cols - kLanes;
  for (Offset at = 0; at < features.cols; at += kLanes) {
    const Offset first = std::min(at, last);
    const Floats low = load(limits[0] + first), high = load(limits[1] + first);
    for (Offset row = 0; row < features.rows; ++row)
      store(features[row] + first, vmin(vmax(load(features[row] + first), low), high));
  }
}

// The head's own sum, and what its weaker half and the user's features foretell of the tail's.
float log_total_of(const std::vector<Code>& head, const std::vector<float>& outputs,
                   Matrix<float> features, Span<const float> weights) {
  double masses[kSharedPopular];
  const int count = head.size();
  for (int at = 0; at < count; ++at)
    masses[at] = std::exp(double{std::min(outputs[head[at]], 80.0f)});
  std::sort(masses, masses + count);
  const double weak = std::accumulate(masses, masses + count / 2, 0.0);
  const double sum = std::accumulate(masses + count / 2, masses + count, weak);
  if (count != kHeadRows) return count == 0 ? 0 : std::log(sum);  // the head has every item
  const double log_tail = std::inner_product(features[0], features[1], weights.data,
                                             weights[features.cols] * std::log(weak));
  return std::log(sum + std::exp(std::min(log_tail, 90.0)));
}

// Rising with the output, and below 1 even where the total was foretold too low.
float score_of(float output, bool is_share) {
  if (!is_share) return 1 / (1 + std::exp(-output));
  const float share = std::exp(std::min(output, 20.0f));
  return share < 0.99f ? share : 1 - 1e-4f / (share - 0.98f);
}

}  // namespace

Scorer::Scorer(Signals signals)
    : signals_(std::move(signals)), layout_(signals_), shelf_(signals_, {}, {}) {
  for (const Embeddings& embeddings : signals_.embeddings) {
    indexes_.emplace_back(embeddings, shelf_.cells[indexes_.size()]);
    const int later = indexes_.size() - 1 - embeddings.space;
    indexes_[embeddings.space].add_sketches(embeddings, indexes_.back(), later);
  }
  for (Code item = 0; item < signals_.members.size; ++item) {
    const float spread = std::abs(signals_.date_spread[item]) + kLeastSpread;
    facts_.push_back({signals_.mean_date[item], 1 / spread, signals_.domains[item],
                      signals_.members[item] != 0});
    const ItemFacts &own = facts_.back(), &first = facts_.front();
    facts_differ_ |= !own.is_member || own.domain != first.domain ||
                     own.mean_date != first.mean_date || own.inverse_spread != first.inverse_spread;
    if (signals_.members[item]) total_popularity_ += std::max(0.0f, signals_.popularity[item]);
  }
}

Scorer::~Scorer() = default;

template <class Work>
void Scorer::for_each_user(const Query& query, const Retrieval& retrieval, const Workers& workers,
                           Work work) const {
  // Entering a market takes a pass over its listings, so its users are served together.
  std::vector<Code> order(query.histories.size());
  std::iota(order.begin(), order.end(), 0);
  if (query.markets.size > 1) {
    std::stable_sort(order.begin(), order.end(),
                     [&](Code a, Code b) { return query.markets[a] < query.markets[b]; });
  }
  std::vector<std::unique_ptr<Workspace>> busy(workers.threads());
  const Offset grain = std::clamp<Offset>(2048 / retrieval.depth, 1, 8);
  workers.parallel_for(query.histories.size(), grain, [&](Offset begin, Offset end, int worker) {
    std::unique_ptr<Workspace>& workspace = busy[worker];
    if (!workspace) {
      if (const std::lock_guard lock(mutex_); !idle_.empty()) {
        workspace = std::move(idle_.back());
        idle_.pop_back();
      }
      if (!workspace) workspace = std::make_unique<Workspace>(*this);
      workspace->begin(query, retrieval, query.market_of(order[begin]));
    }
    for (Offset at = begin; at < end; ++at) {
      const Code row = order[at];
      if (query.market_of(row) != workspace->market())
        workspace->begin(query, retrieval, query.market_of(row));
      workspace->load_user(row);
      if (at + 1 < end) prefetch(query.histories[order[at + 1]]);
      workspace->choose_candidates(row);
      work(*workspace, row);
    }
  });
  for (std::unique_ptr<Workspace>& workspace : busy) {
    if (!workspace) continue;
    workspace->end();
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(workspace));
  }
}

void Scorer::top(const Query& query, const Retrieval& retrieval, const Ranking& ranking,
                 const Lists& lists, const Workers& workers) const {
  for_each_user(query, retrieval, workers, [&](Workspace& workspace, Offset user) {
    const auto item_in = [&](Code row) { return workspace.item_at(workspace.candidates[row]); };
    std::vector<Code>&candidates = workspace.candidates, &head = workspace.head;
    const Offset listable = candidates.size();
    for (Code& each : head) {  // from a slot to its row
      const Code slot = each;
      each = std::find(candidates.begin(), candidates.end(), slot) - candidates.begin();
      if (each == Code(candidates.size())) candidates.push_back(slot);
    }
    const Matrix<float> features = workspace.features_of(candidates);
    clip(features, ranking.limits);
    std::vector<float>& outputs = workspace.outputs;
    workspace.units.resize(features.rows * kUnits);
    outputs.resize(features.rows);
    ranking.blend.apply(features, workspace.units.data(), outputs.data());
    const float* offsets = ranking.offsets[workspace.has_history()];
    for (Offset row = 0; row < features.rows; ++row) {
      const float owned = workspace.is_owned(workspace.candidates[row]) * ranking.owned_offset;
      outputs[row] = std::max(-80.0f, outputs[row] + offsets[item_in(row)] + owned);
    }

    const Span<const float> weights = ranking.total_weights;
    const float log_total = weights.size > 0 ? log_total_of(head, outputs, features, weights) : 0;

    workspace.order_list(listable);
    const std::vector<Code>& rows = workspace.listed;
    const Offset length = rows.size();
    for (Offset place = 0; place < lists.items.cols; ++place) {
      const bool filled = place < length;
      lists.items[user][place] = filled ? workspace.own_item(item_in(rows[place])) : -1;
      lists.scores[user][place] =
          filled ? score_of(outputs[rows[place]] - log_total, weights.size > 0) : 0;
    }
    if (lists.because.cols == 0) return;
    std::fill_n(lists.reasons[user], lists.reasons.cols, kPopular);
    std::fill_n(lists.because[user], lists.because.cols, -1);
    workspace.explain(ranking.blend, {rows.data(), length}, lists.scores[user], lists.reasons[user],
                      lists.because[user]);
  });
}

void Scorer::write_examples(const Query& query, const Retrieval& retrieval, Weighted answers,
                            std::uint64_t seed, const Examples& examples,
                            const Workers& workers) const {
  std::vector<Code> allowed;
  for (const Code item : shelf_.by_popularity) {
    if (query.allowed.size == 0 || query.allowed[item]) allowed.push_back(item);
  }
  const Offset rows = examples.labels.cols;
  for_each_user(query, retrieval, workers, [&](Workspace& workspace, Offset user) {
    float *sample_weights = examples.sample_weights[user], *labels = examples.labels[user];
    std::fill_n(sample_weights, rows, 0.0f);
    std::fill_n(labels, rows, 0.0f);
    const auto write = [&](const std::vector<Code>& slots, Offset first, Offset end) {
      const Matrix<float> features = workspace.features_of(slots);
      float* out = examples.features[user * rows + first];
      std::fill(std::copy_n(features.data, features.rows * features.cols, out),
                out + (end - first) * features.cols, 0.0f);
    };
    const std::vector<Code>& candidates = workspace.candidates;
    std::vector<float>& scores = workspace.retrieval_scores;
    std::fill_n(sample_weights, candidates.size(), 1.0f);
    write(candidates, 0, examples.candidates);

    Random random(seed, user);
    const Code pool_size = workspace.pool_size();
    std::vector<Code> rest;
    for (Offset at = answers.pattern.starts[user]; at < answers.pattern.starts[user + 1]; ++at) {
      const Code slot = workspace.slot_for(answers.pattern.columns[at]);
      const Offset row = std::find(candidates.begin(), candidates.end(), slot) - candidates.begin();
      if (row < Offset(candidates.size())) {
        labels[row] = answers.value(at);
      } else {
        rest.push_back(slot);
      }
    }
    for (const std::vector<Code>& taken : {candidates, rest}) {
      for (const Code slot : taken) {
        if (slot < pool_size) scores[slot] = 0;
      }
    }
    random.shuffle(rest.data(), rest.size());
    const float each = std::max(1.0f, float(rest.size()) / kAnswerRows);
    rest.resize(std::min<Offset>(rest.size(), kAnswerRows));
    for (std::size_t at = 0; at < rest.size(); ++at) {
      sample_weights[examples.candidates + at] = each;
      labels[examples.candidates + at] = each * (rest[at] < pool_size ? 1 : kOutsideAnswer);
    }
    sample_pool(scores, random, rest, sample_weights + examples.candidates);
    const std::vector<Code>& all =
        workspace.is_closed() ? shelf_.by_market[workspace.market()] : allowed;
    for (int draw = 0; draw < kOutsideRows && !all.empty(); ++draw) {
      const Code item = all[random.below(all.size())];
      if (workspace.slot_of(item) >= 0 || !workspace.allows(item)) continue;
      sample_weights[examples.candidates + rest.size()] = float(all.size()) / kOutsideRows;
      rest.push_back(workspace.slot_for(item));
    }
    write(rest, examples.candidates, rows);
  });
}

}  // namespace xdcf::ranking
