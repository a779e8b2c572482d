// The features of candidates, in the places that Layout gives them.
#include <algorithm>
#include <cmath>

#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {

Matrix<float> Workspace::features_of(const std::vector<Code>& slots) {
  const Offset rows = slots.size(), width = layout_.width();
  features_.resize(rows * width + 8);
  const Matrix<float> features{features_.data(), rows, width};
  for (Offset row = 0; row < rows; ++row) {
    const Code ahead = items_[slots[std::min(row + 6, rows - 1)]];
    __builtin_prefetch(&scorer_.facts_[ahead]);
    prefetch_row(signals_.columns[ahead], signals_.columns.cols);
    for (const SparseEmbeddings& each : signals_.sparse_embeddings) {
      const Offset start = each.items.pattern.starts[ahead];
      __builtin_prefetch(each.items.pattern.columns.data + start);
      __builtin_prefetch(each.items.values.data + (each.items.values.size ? start : 0));
    }
    write_features(slots[row], features[row]);
  }
  for (int at = 0; at < int(signals_.embeddings.size()); ++at) {
    if (!uses(signals_.embeddings[at])) continue;
    const bool has_recent = signals_.embeddings[at].space == at && signals_.has_order;
    has_recent ? write_embedding_features<2>(at, slots, features)
               : write_embedding_features<0>(at, slots, features);
  }
  return features;
}

// Blocks are written in order, eight floats at a time, so each may overrun into the next.
void Workspace::write_features(Code slot, float* row) {
  const Code item = items_[slot];
  for (int at = 0; at < signals_.columns.cols; at += 8)
    store(row + at, load8(signals_.columns[item] + at));

  float* const context = row + layout_.context;
  const DomainUse& domain = domain_use_[scorer_.facts_[item].domain];
  const float gap = date_gap(item);
  store(context, load8(context_));
  context[kDomainCount] = rough_log(1 + domain.count);
  context[kRecentDomainShare] = domain.recent_share;
  context[kDateGap] = gap;
  context[kDateDistance] = std::abs(gap);

  if (float* const own = row + layout_.own; signals_.uses_own_history) {
    std::fill_n(own, kOwnFeatures, 0.0f);
    own[kOwnLogScore] = rough_log(kScoreFloor);
    if (entry_of_[slot] >= 0) write_own_features(entries_[entry_of_[slot]], own);
  }

  const float* const scores = link_scores(slot);
  for (int at = 0; at < layout_.link_scores; at += 8)
    store(row + layout_.link_logs + at, rough_log(load8(scores + at) + kScoreFloor));
  for (int at = 0; at < layout_.link_scores; at += 8)
    store(row + layout_.link_shares + at, root(load8(scores + at) * load8(&inverse_best_[at])));

  // For the embeddings that are not used.
  for (int at = layout_.link_shares + layout_.link_scores; at < layout_.sparse_embeddings; at += 8)
    store(row + at, Eight{});

  for (std::size_t place = 0; place < sparse_users_.size(); ++place) {
    const Weighted vectors = signals_.sparse_embeddings[place].items;
    const float* const user = sparse_users_[place].data();
    float cosine = 0;
    for (Offset at = vectors.pattern.starts[item]; at < vectors.pattern.starts[item + 1]; ++at)
      cosine += vectors.value(at) * user[vectors.pattern.columns[at]];
    row[layout_.sparse_embeddings + place] = std::sqrt(std::max(cosine, 0.0f));
  }

  if (const Matrix<const float> columns = signals_.markets.columns; columns.rows > 0)
    std::copy_n(columns[market_row(item)], columns.cols, row + layout_.market_columns);
}

void Workspace::write_own_features(const Entry& entry, float* features) const {
  store(features, rough_log(1 + 4 * load8(entry.own)));
  features[kSeen] = entry.own[kSeen] > 0;
  features[kTimeSinceSeen] = -rough_log(0.001f + entry.own[kTimeSinceSeen] / 2);
  features[kOwnLogScore] = rough_log(own_score(entry) + kScoreFloor);
  features[kOwnRelativeScore] = std::sqrt(own_score(entry) * inverse_best_own_);
  const float times = entry.own[kTimesSeen], stretch = entry.first_away - entry.own[kTimeSinceSeen];
  features[kVisitsSince] = rough_log(1 + entry.later_visits);
  features[kVisitShare] = std::sqrt(times / (entry.first_visit + 2));
  features[kOwnInterval] = times > 1 ? -rough_log(0.001f + std::abs(stretch) / (2 * times - 2)) : 0;
}

// kRecent is the number of the user's recent vectors to compare with.
template <int kRecent>
void Workspace::write_embedding_features(int place, const std::vector<Code>& slots,
                                         Matrix<float> rows) const {
  const Embeddings& embeddings = signals_.embeddings[place];
  const UserVectors& user = users_[embeddings.space];
  const Matrix<const float> vectors = embeddings.items;
  const float* const inverse_lengths = scorer_.indexes_[place].inverse_lengths.data();
  const float *whole = user.whole.data(),
              *recent[2] = {user.recent[0].data(), user.recent[1].data()};
  const int first = layout_.embeddings[place];
  const std::uint8_t* const sources = scorer_.indexes_[embeddings.space].source_bytes();
  const bool has_own_space = embeddings.space == place;
  with_rank(vectors.cols, [&](auto zeros, auto rank) {
    using Part = decltype(zeros);
    for (Offset row = 0; row < rows.rows; ++row) {
      const Code item = items_[slots[row]], ahead = items_[slots[std::min(row + 6, rows.rows - 1)]];
      prefetch_row(vectors[ahead], rank);
      __builtin_prefetch(inverse_lengths + ahead);
      // One pass gives all the products, whose sums then hide each other's latency.
      Part leading{}, rest{}, with_recent[2] = {};
      const auto add_products = [&](Part& sum, int begin, int end) {
        for (int k = begin; k < end; k += kWidth<Part>) {
          const Part values = load<Part>(vectors[item] + k);
          sum += values * load<Part>(whole + k);
          for (int speed = 0; speed < kRecent; ++speed)
            with_recent[speed] += values * load<Part>(recent[speed] + k);
        }
      };
      add_products(leading, 0, std::min<int>(rank, kLeadingRank));
      add_products(rest, kLeadingRank, rank);

      float* const features = rows[row] + first;
      const float score = sum_of(leading + rest), inverse_length = inverse_lengths[item];
      const float positive = kEmbeddingUnit * 0.5f * (score + std::abs(score));  // with no branch
      features[kScore] = score;
      features[kLogScore] = rough_log(positive + kScoreFloor);
      features[kRelativeScore] = std::sqrt(positive * user.inverse_best);
      features[kCosine] = score * inverse_length * user.inverse_length;
      if (has_own_space) {
        features[kLeadingScore] = sum_of(leading);
      } else {
        features[kStandInCosine] = (sources[item] == place - embeddings.space) * features[kCosine];
      }
      for (int speed = 0; speed < kRecent; ++speed) {
        features[kLatestCosine + speed] =
            sum_of(with_recent[speed]) * inverse_length * user.inverse_recent_lengths[speed];
      }
    }
  });
}

}  // namespace xdcf::ranking
