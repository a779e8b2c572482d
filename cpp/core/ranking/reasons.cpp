// An entry names the related item of the history that adds most to its score, if that is much. The
// credit is the blend's gradient, followed back through the links and the embeddings.
#include <algorithm>
#include <cmath>

#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {
namespace {

// An item must raise the logarithm of an entry's probability by this much to be named.
constexpr float kLeastCredit = 0.2f;
// Two items are related if each is among the other's first few links, or if their vectors, less
// what all best sellers share, have a cosine that is this high and so many deviations above chance.
constexpr Offset kRelatedLinks = 15;
constexpr float kLeastCosine = 0.35f, kLeastDeviations = 3;
// An entry suits the user's taste if it has so many times its share of all buyers; more for a best
// seller, whose buyers come again.
constexpr float kLeastLifts[] = {2, 6};
constexpr float kSoleLift = 3;
// In each table. The item that did most is among the strongest links, so the rest are passed over.
constexpr Offset kLinksTraced = 2500;
constexpr Offset kRecentTraced = 16;

}  // namespace

// Whether one item is among the `most` strongest links of another.
bool Workspace::links_to(const Links& links, Code from, Code to, Offset most) const {
  if (row_in(links, from) < 0) return false;
  const Span<const Code> row = links.table.pattern[row_in(links, from)];
  const Code* const end = row.data + std::min(row.size, most);
  return std::find(row.data, end, to) != end;
}

// Links that follow a cart are those of shared orders.
bool Workspace::share_orders(Code from, Code to) const {
  return std::any_of(signals_.links.begin(), signals_.links.end(), [&](const Links& links) {
    return links.weightings[0].current_only && links_to(links, from, to, INT32_MAX);
  });
}

void Workspace::explain(const Blend& blend, Span<const Code> rows, const float* scores,
                        std::uint8_t* reasons, Code* because) {
  const Offset sources = sources_.size(), width = layout_.width();
  std::vector<float> gradients(rows.size * width), by_source(rows.size * sources);
  for (Offset place = 0; place < rows.size; ++place)
    blend.gradient(&units[Offset{rows[place]} * kUnits], &gradients[place * width]);
  const Credits credits{
      rows, {gradients.data(), rows.size, width}, {by_source.data(), rows.size, sources}};
  credit_links(credits);
  for (int at = 0; at < int(signals_.embeddings.size()); ++at) {
    if (signals_.embeddings[at].space == at && uses(signals_.embeddings[at]))
      credit_space(credits, at);
  }

  for (Offset place = 0; place < rows.size; ++place) {
    const Code slot = candidates[rows[place]];
    if (entry_of_[slot] >= 0) {
      reasons[place] = is_owned(slot) ? kBoughtBefore : kViewedBefore;
      because[place] = own_item(items_[slot]);
      continue;
    }
    float share = signals_.popularity[items_[slot]] / scorer_.total_popularity_;
    if (market_ >= 0) share *= std::exp(signals_.markets.lifts[market_row(items_[slot])]);
    reasons[place] = sources > 0 && scores[place] > kLeastLifts[is_best_seller(slot)] * share
                         ? kTaste
                         : kPopular;
    // The only item of a history is the cause of any great lift. A gradient would miss that step
    // from one item to none, since cosines ignore scale.
    const bool is_sole_cause =
        sources == 1 && !is_best_seller(slot) && scores[place] > kSoleLift * share;
    float best = kLeastCredit;
    for (Offset source = 0; source < sources; ++source) {
      const float credit = credits.by_source[place][source];
      if (!is_sole_cause && !(credit > best && are_related(sources_[source], slot))) continue;
      best = credit;
      const bool is_together =
          source < basket_size_ && share_orders(sources_[source], items_[slot]);
      reasons[place] = is_together ? kTogether : kSimilar;
      because[place] = own_item(sources_[source]);
    }
  }
}

// Nearly everything leads to one of these.
bool Workspace::is_best_seller(Code slot) const {
  return slot < std::min<Offset>(kSharedPopular, scorer_.shelf_.by_popularity.size() / 20);
}

bool Workspace::are_related(Code source, Code slot) const {
  const Code item = items_[slot];
  const Offset few = std::min<Offset>(kRelatedLinks, 2 + scorer_.shelf_.by_popularity.size() / 40);
  const auto leads = [&](Code from, Code to) {
    return std::any_of(signals_.links.begin(), signals_.links.end(), [&](const Links& links) {
      return uses(links) && links_to(links, from, to, few);
    });
  };
  const bool has_best_seller = is_best_seller(slot) || is_best_seller(slots_[source]);
  if (!has_best_seller && leads(source, item) && leads(item, source)) return true;
  for (std::size_t at = 0; at < signals_.embeddings.size(); ++at) {
    const Embeddings& each = signals_.embeddings[at];
    if (each.blocks > 1 || !uses(each)) continue;  // each block has its own dimension of popularity
    const float *left = signals_.embeddings[each.space].items[source], *right = each.items[item];
    const int rank = each.items.cols;
    // A solver's strongest dimension is popularity.
    const bool is_solved = signals_.embeddings[each.space].solver.items.cols > 0;
    const float product = dot8(left, right, rank) - is_solved * left[0] * right[0];
    const float least = std::clamp(kLeastDeviations / std::sqrt(float(rank)), kLeastCosine, 0.8f);
    if (product > least * std::sqrt(dot8(left, left, rank) * dot8(right, right, rank)) + 1e-12f)
      return true;
  }
  return false;
}

// A link is credited with how far the two features of its score would fall without it.
void Workspace::credit_links(const Credits& credits) {
  std::vector<Code>& place_of = spare_slots_;
  place_of.assign(pool_size_, -1);
  for (Offset place = 0; place < credits.rows.size; ++place)
    place_of[candidates[credits.rows[place]]] = place;
  for (std::size_t number = 0; number < signals_.links.size(); ++number) {
    const Weighted& table = signals_.links[number].table;
    const int first = layout_.first_link_score[number];
    const int end = first + signals_.links[number].weightings.size();
    find_sources(number);
    const Code links_each = kLinksTraced / (active_.size() + 1);
    for (const auto [source, count, first_link] : active_) {
      const float* weights = &source_weights_[source * stride_];
      const Code* const links = table.pattern.columns.data + first_link;
      const float* strengths = table.values.data + first_link;
      for (Offset link = 0; link < std::min(count, links_each); ++link) {
        const Code slot = slots_[links[link]], place = slot < 0 ? -1 : place_of[slot];
        for (int at = first; at < end && place >= 0; ++at) {
          const float all = link_scores(slot)[at];
          const float rest = std::max(all - strengths[link] * weights[at], 0.0f);
          const float share = std::sqrt(all * inverse_best_[at]);
          const float log_fall = std::log((all + kScoreFloor) / (rest + kScoreFloor));
          // If the entry has the user's best score, that falls with it.
          const float share_fall = (share - std::sqrt(rest * inverse_best_[at])) * (1 - share / 2);
          const float* gradient = credits.gradients[place];
          credits.by_source[place][source] += gradient[layout_.link_logs + at] * log_fall +
                                              gradient[layout_.link_shares + at] * share_fall;
        }
      }
    }
  }
}

// To first order, a source moves the user's vector along its own.
void Workspace::credit_space(const Credits& credits, int number) const {
  const Embeddings& space = signals_.embeddings[number];
  const UserVectors& user = users_[number];
  const float* const inverse_lengths = scorer_.indexes_[number].inverse_lengths.data();
  const Offset sources = sources_.size();
  const int rank = space.items.cols;
  const int traced = sources > kRecentTraced ? std::min(rank, kSketchRank) : rank;

  // How far: with a solver by how much the item surprised it, and otherwise by its share.
  std::vector<float> steps(sources);
  for (Offset source = 0; source < sources; ++source) {
    const float expected = dot8(user.whole.data(), space.items[sources_[source]], rank);
    const float confidence = space.solver.confidence;
    steps[source] = space.solver.items.cols > 0
                        ? confidence - (confidence - 1) * std::min(expected, 1.0f)
                        : entries_[source].weight * inverse_lengths[sources_[source]] / sources;
  }

  std::vector<float> direction;  // the gradient of the entry's score in one of the user's vectors
  for (Offset place = 0; place < credits.rows.size; ++place) {
    const Code item = items_[candidates[credits.rows[place]]];
    const float* const row = &features_[credits.rows[place] * layout_.width()];
    const float* const gradients = credits.gradients[place];
    float* const by_source = credits.by_source[place];
    const auto add_cosine = [&](int embeddings, int cosine, const std::vector<float>& own,
                                float inverse) {
      const int at = layout_.embeddings[embeddings] + cosine;
      const float slope = gradients[at] * inverse;
      add_scaled(direction.data(), slope * scorer_.indexes_[embeddings].inverse_lengths[item],
                 signals_.embeddings[embeddings].items[item], rank);
      add_scaled(direction.data(), -slope * inverse * row[at], own.data(), rank);
    };

    direction.assign(rank, 0);
    add_scaled(direction.data(), gradients[layout_.embeddings[number] + kLeadingScore],
               space.items[item], std::min(kLeadingRank, rank));
    for (int each = number; each < int(signals_.embeddings.size()); ++each) {
      if (signals_.embeddings[each].space != number) continue;
      add_cosine(each, kCosine, user.whole, user.inverse_length);
      const float* const features = row + layout_.embeddings[each];
      const float* const gradient = gradients + layout_.embeddings[each];
      if (each != number && features[kStandInCosine] != 0)
        add_cosine(each, kStandInCosine, user.whole, user.inverse_length);
      const float share = std::max(features[kRelativeScore], 0.01f);
      const float by_positive_score =
          gradient[kLogScore] / (share * share / user.inverse_best + kScoreFloor) +
          user.inverse_best * gradient[kRelativeScore] / (2 * share);
      const float by_score =
          gradient[kScore] + (features[kScore] > 0) * kEmbeddingUnit * by_positive_score;
      add_scaled(direction.data(), by_score, signals_.embeddings[each].items[item], rank);
    }
    for (int k = 0; k < rank; ++k) direction[k] /= user.diagonal[k];
    for (Offset source = 0; source < sources; ++source) {
      by_source[source] +=
          steps[source] * dot8(direction.data(), space.items[sources_[source]], traced);
    }

    for (int speed = 0; speed < 2 && signals_.has_order; ++speed) {
      direction.assign(rank, 0);
      add_cosine(number, kLatestCosine + speed, user.recent[speed],
                 user.inverse_recent_lengths[speed]);
      // A cart's items weigh alike. Without any other item, all older ones move up a place.
      const float decay = recency_decay(speed);
      const Offset recent = std::min(sources, decay > 0 ? kRecentTraced : basket_size_);
      float older = 0;
      for (Offset source = recent - 1; source >= 0; --source) {
        const float weight =
            std::pow(decay, std::max<Offset>(source - std::max<Offset>(basket_size_ - 1, 0), 0));
        const float own = weight * inverse_lengths[sources_[source]] *
                          dot8(direction.data(), space.items[sources_[source]], rank);
        by_source[source] += own - (source < basket_size_ ? 0 : older * (1 / decay - 1));
        older += own;
      }
    }
  }
}

}  // namespace xdcf::ranking
