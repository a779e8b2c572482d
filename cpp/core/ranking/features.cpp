#include "core/ranking/features.hpp"

namespace xdcf::ranking {
namespace {

struct Feature {
  const char* name;
  bool is_cheap;
};

// Each in the order of its enum.
constexpr Feature kContext[] = {
    {"constant", true},        {"user.history_length", false},   {"user.visits", false},
    {"user.time_away", false}, {"user.usual_popularity", false}, {"user.current_length", false},
    {"domain.count", true},    {"domain.recent_share", true},    {"date.gap", false},
    {"date.distance", true}};
constexpr Feature kOwn[] = {
    {"seen", true},       {"times_seen", true},     {"lately", true},        {"this_season", true},
    {"time_since", true}, {"other_kinds", true},    {"recent_visits", true}, {"quantity", true},
    {"log_score", false}, {"relative_score", true}, {"visits_since", false}, {"visit_share", false},
    {"interval", false}};
constexpr Feature kEmbedding[] = {
    {"score", false},         {"log_score", false},    {"relative_score", false}, {"cosine", true},
    {"leading_score", false}, {"latest_cosine", true}, {"recent_cosine", true}};

}  // namespace

void Layout::add(const std::string& name, bool cheap) {
  names.push_back(name);
  is_cheap.push_back(cheap);
}

Layout::Layout(const Signals& signals) {
  for (const std::string& name : signals.column_names) add(name, true);

  context = width();
  for (const Feature& feature : kContext) add(feature.name, feature.is_cheap);

  own = width();
  for (const Feature& feature : kOwn) {
    if (signals.uses_own_history) add(std::string("history.") + feature.name, feature.is_cheap);
  }

  for (const Links& links : signals.links) {
    first_link_score.push_back(link_scores);
    link_scores += links.weightings.size();
  }
  link_logs = width(), link_shares = link_logs + link_scores;
  for (const char* suffix : {".log_score", ".relative_score"}) {
    for (const Links& links : signals.links) {
      for (const Weighting& weighting : links.weightings) add(weighting.name + suffix, true);
    }
  }

  for (const Embeddings& each : signals.embeddings) {
    const bool has_own_space = each.space == int(embeddings.size());
    const int last = !has_own_space ? kCosine : signals.has_order ? kRecentCosine : kLeadingScore;
    embeddings.push_back(width());
    for (int at = 0; at <= last; ++at)
      add(each.name + "." + kEmbedding[at].name, kEmbedding[at].is_cheap && has_own_space);
    if (!has_own_space) add(each.name + ".stand_in_cosine", true);
  }

  sparse_embeddings = width();
  for (const SparseEmbeddings& each : signals.sparse_embeddings) add(each.name + ".cosine", false);

  market_columns = width();
  for (const std::string& name : signals.markets.column_names) add(name, true);
}

}  // namespace xdcf::ranking
