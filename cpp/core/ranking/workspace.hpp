// One thread's state while it makes one user's list.
#pragma once

#include "core/base/eight.hpp"
#include "core/ranking/interest.hpp"
#include "core/ranking/scorer.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::ranking {

// The logarithm of a score is taken above this. The mean link has a weight of 1.
constexpr float kScoreFloor = 0.05f;
// An event of less weight is passed over.
constexpr float kNegligibleWeight = 0.02f;
// Raises a product of embeddings to about the size of a link score.
constexpr float kEmbeddingUnit = 10;
// The decay of an event's weight in the two averages of recent vectors, for each later event.
constexpr float kRecencyDecays[2] = {0.5f, 0.9f};
// For each candidate, the pool has this many items from each space of embeddings, or the second
// number where there are no links. And this many popular ones, or the second where there is no
// index.
constexpr Offset kNearestShare = 4, kNearestShareAlone = 12;
constexpr Offset kPopularShare = 6, kPopularShareAlone = 12;
// So many of the most popular items have the first slots, whatever the filters.
constexpr Offset kSharedPopular = 96;
constexpr float kPinned = std::numeric_limits<float>::max();  // a pin's priority
constexpr float kLongestGap = 5;                              // of `date_gap`

// Only the items in the pool are scored, so a list's cost does not follow the catalogue's size. It
// has the most popular allowed items, the history, and all that links and embeddings lead to. An
// item's slot is its place in the pool.
class Workspace {
 public:
  explicit Workspace(const Scorer& scorer);

  // markets.cpp: what all users of one market share.
  void begin(const Query& query, const Retrieval& retrieval, Domain market);
  void end() { shrink_pool(0); }
  Domain market() const { return market_; }
  bool is_closed() const { return is_closed_; }
  // The market's own code for a product.
  Code own_item(Code item) const {
    const Span<const Code> own = signals_.markets.own_items;
    return own.size && listings_[item] >= 0 ? own[listings_[item]] : item;
  }
  bool is_offered(Code item) const { return !is_closed_ || listings_[item] >= 0; }
  bool allows(Code item) const {
    return query_->allowed.size == 0 || query_->allowed[own_item(item)];
  }
  float boost_of(Code item) const { return std::max(1e-30f, query_->boosts[own_item(item)]); }

  // history.cpp and user_vectors.cpp: everything that does not depend on the candidate.
  void load_user(Offset row);
  Code slot_for(Code item);

  // candidates.cpp: fills `candidates` and `retrieval_scores`.
  void choose_candidates(Offset row);

  // order.cpp: fills `listed` from the first `listable` candidates and their `outputs`.
  void order_list(Offset listable);

  // feature_rows.cpp: a row for each of these slots.
  Matrix<float> features_of(const std::vector<Code>& slots);

  // reasons.cpp: for a list of rows of the last `features_of`.
  void explain(const Blend& blend, Span<const Code> rows, const float* scores,
               std::uint8_t* reasons, Code* because);

  Code pool_size() const { return pool_size_; }
  Code item_at(Code slot) const { return items_[slot]; }
  Code slot_of(Code item) const { return slots_[item]; }
  // Of an item in the market's own code, or -1.
  Code slot_of_own(Code item) const {
    const Code product = signals_.markets.product_of(item);
    return own_item(product) == item ? slots_[product] : -1;
  }
  bool has_history() const { return !entries_.empty(); }
  bool is_owned(Code slot) const {
    return entry_of_[slot] >= 0 && entries_[entry_of_[slot]].own[kSeen] > 0;
  }

  std::vector<Code> candidates;         // slots
  Offset new_candidates = 0;            // so many come first, and then those that the user has seen
  std::vector<Code> head;               // a few of the best slots, which no filter changes
  std::vector<float> retrieval_scores;  // by slot; 0 for an item that may not be listed
  std::vector<float> units, outputs;    // of the blend
  std::vector<Code> listed;             // rows of the candidates, best first

 private:
  // A distinct item of the history. Ages are counted back from the user's last event.
  struct Entry {
    Code item;
    float events_ago, seconds_ago, weight, liking;
    bool is_current;                              // it is in the cart, or in the visit under way
    float later_visits, first_visit, first_away;  // after its last event, and as of its first
    float own[8];                                 // sums behind the first of OwnFeature
  };

  // The user in the space of some embeddings.
  struct UserVectors {
    std::vector<float> whole, diagonal;  // the second is of the solver's equations, or ones
    std::vector<float> recent[2];
    float inverse_length, inverse_recent_lengths[2], inverse_best;
  };

  // A source that has some weight in a table, and the links that it adds.
  struct Active {
    Code source, count;
    Offset first;
  };

  struct DomainUse {
    float count, recent_share, bias;
  };

  // What each source did for each listed row of the candidates.
  struct Credits {
    Span<const Code> rows;
    Matrix<const float> gradients;  // place, feature
    Matrix<float> by_source;        // place, source
  };

  // The first `most` items that the market offers and, if `filters`, that the query allows.
  Span<const Code> most_popular(Offset most, bool filters);
  Code market_row(Code item) const { return listings_[item] >= 0 ? listings_[item] : other_row_; }
  // An item's row of a table, or -1.
  Code row_in(const Links& links, Code item) const {
    return links.from_profile ? -1 : links.from_listings ? listings_[item] : item;
  }

  template <class Part>
  bool uses(const Part& part) const {
    return !part.is_sequential || retrieval_->is_sequential;
  }
  // Where the vector that holds a table's scores begins, so that it ends within the row.
  int window_of(int table) const {
    return std::min(layout_.first_link_score[table], stride_ - kMaxWeightings);
  }

  void shrink_pool(Code size);
  void reserve_slots(Offset more);
  template <int kCount>
  void assign_slots(const Code* items, Code* slots);
  void add_to_pool(Span<const Code> items);  // which are distinct
  void read_history(History history, Span<const Code> basket);
  void weigh_sources();
  void find_sources(int table);
  void add_links(int table, Offset row);
  void find_best_links();
  void embed_user(int space);
  void sum_sparse_embeddings(bool clears);

  void make_probes();
  void add_nearest(int embeddings);
  template <class Term>
  Floats sums_by_slot(Code first, const Term& term) const;
  void add_cosines(int space);
  void score_pool();
  void choose_head();

  void write_features(Code slot, float* row);
  template <int kRecent>
  void write_embedding_features(int embeddings, const std::vector<Code>& slots,
                                Matrix<float> rows) const;
  void write_own_features(const Entry& entry, float* features) const;
  float date_gap(Code item) const;

  bool is_best_seller(Code slot) const;
  bool links_to(const Links& links, Code from, Code to, Offset most) const;
  bool share_orders(Code from, Code to) const;
  bool are_related(Code source, Code slot) const;
  void credit_links(const Credits& credits);
  void credit_space(const Credits& credits, int space) const;

  static float own_score(const Entry& entry) {
    return entry.own[kSeenThisSeason] + entry.own[kRecentVisits];
  }
  // Beside a cart, the quicker average is of the cart alone.
  float recency_decay(int speed) const {
    return speed == 0 && basket_size_ > 0 ? 0 : kRecencyDecays[speed];
  }
  float* link_scores(Code slot) { return &link_scores_[Offset{slot} * stride_]; }

  const Scorer& scorer_;
  const Signals& signals_;
  const Layout& layout_;
  const int stride_;  // of the rows that have a value for each link score: a power of two
  const int period_;  // what is by link score repeats to this length, which is whole vectors
  // By link score, the fields of its weighting.
  std::vector<float> per_event_, per_second_, by_rating_, current_only_, evidence_only_;

  const Query* query_ = nullptr;
  const Retrieval* retrieval_ = nullptr;
  const Shelf* shelf_ = nullptr;
  bool pools_whole_shelf_ = false;
  Code popular_count_ = 0;     // the first slots, which all users of a query and a market share
  Code unfiltered_count_ = 0;  // those of them that no filter changes
  Offset allowed_popular_ = 0;
  Domain market_ = -1;
  bool is_closed_ = false;
  Code other_row_ = 0;          // of the market's columns, for an item that has no listing
  std::vector<Code> listings_;  // by item, its listing in the market or -1; empty without markets

  std::vector<Code> slots_;             // by item, or -1
  std::vector<Code> items_, entry_of_;  // by slot
  std::vector<float> link_scores_;      // slot, link score
  Code pool_size_ = 0;
  Code linked_end_ = 0;  // of the slots that the history and its links have filled

  std::vector<Entry> entries_;  // latest first
  Offset basket_size_ = 0;      // the first entries are the cart's
  std::vector<Code> seen_;      // the slots of items that are seen, though not by a wanted event
  std::vector<Code> sources_;   // the items of the entries that links and embeddings start from
  std::vector<float> source_weights_;  // source, link score
  std::vector<Active> active_;
  std::vector<float> inverse_best_;  // by link score
  float inverse_best_own_ = 0, last_date_ = 0, context_[8] = {};
  std::vector<DomainUse> domain_use_;
  std::vector<UserVectors> users_;  // by embeddings; used where they have their own space
  std::vector<Probe> probes_;       // by embeddings
  std::vector<std::vector<float>> sparse_users_;  // by sparse embeddings

  std::vector<float> priorities_;  // by row of the candidates: its output, with boosts and pins
  std::vector<float> spare_scores_, features_;
  std::vector<Code> spare_slots_, candidate_items_;
};

// Of a table that has a row for each history, or none.
inline Span<const Code> row_of(Sparse table, Offset row) {
  return table.rows() > 0 ? table[row] : Span<const Code>{};
}

// Compilers make a branch of std::clamp.
inline float clamped(float x, float low, float high) { return vclamp(splat(x), low, high)[0]; }

// Within 0.03 of the logarithm, and rising like it. The blend needs no more.
template <class Vector>
inline Vector rough_log(Vector x) {
  return __builtin_convertvector((decltype(x > x))x, Vector) * (0.693147f / (1 << 23)) - 88.0f;
}

inline float rough_log(float x) { return load<std::int32_t>(&x) * (0.693147f / (1 << 23)) - 88.0f; }

template <class Vector>
inline Vector root(Vector x) {
  for (int lane = 0; lane < kWidth<Vector>; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// How far the user's last event is from the item's mean date, in spreads of the item's dates.
inline float Workspace::date_gap(Code item) const {
  const Scorer::ItemFacts& facts = scorer_.facts_[item];
  return clamped((last_date_ - facts.mean_date) * facts.inverse_spread, -kLongestGap, kLongestGap);
}

}  // namespace xdcf::ranking
