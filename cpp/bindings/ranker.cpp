// Lists from fitted signals, and training their blend.
#include <pybind11/stl.h>

#include <utility>

#include "bindings/sparse.hpp"
#include "core/ranking/scorer.hpp"

namespace xdcf::bindings {
namespace {

using namespace ranking;

// A file may hold any byte where a bool belongs, so the core reads bytes.
Span<const std::uint8_t> as_bytes(Span<const bool> mask) {
  return {reinterpret_cast<const std::uint8_t*>(mask.data), mask.size};
}

Span<const std::uint8_t> mask_field(const py::object& owner, const char* name, Offset size = -1) {
  return as_bytes(span_field<bool>(owner, name, size));
}

// Calls visit(name, part) for each entry of a dict that the signals hold.
template <class Visit>
void for_each_part(const py::object& signals, const char* parts, Visit visit) {
  for (const auto [name, part] : signals.attr(parts).cast<py::dict>())
    visit(name.template cast<std::string>(), py::reinterpret_borrow<py::object>(part));
}

// An item that stood twice in a row would take two slots of the pool, and escape a filter.
bool has_distinct_rows(Sparse table, Offset columns) {
  std::vector<Code> last_row(columns, -1);
  bool repeats = false;
  for (Code row = 0; row < table.rows(); ++row) {
    for (const Code column : table[row]) repeats |= std::exchange(last_row[column], row) == row;
  }
  return !repeats;
}

Markets markets_of(const py::object& part, Offset items) {
  Markets markets;
  markets.listings = weighted_field(part.attr("listings"), -1, items).pattern;
  require(has_distinct_rows(markets.listings, items), "a market lists an item twice");
  const Offset listings = markets.listings.columns.size;
  const Offset rows = listings + markets.listings.rows() + 1;
  for (const py::handle name : part.attr("names"))
    markets.column_names.push_back(name.cast<std::string>());
  markets.columns = matrix_field<float>(part, "columns", rows, markets.column_names.size());
  markets.lifts = span_field<float>(part, "lifts", rows);
  markets.is_closed = part.attr("is_closed").cast<bool>();
  if (part.attr("products").is_none()) return markets;
  markets.products = span_field<Code>(part, "products", items);
  markets.own_items = span_field<Code>(part, "own_items", listings);
  require_within(markets.products, 0, items);
  require_within(markets.own_items, 0, items);
  return markets;
}

Links links_of(const std::string& name, const py::object& part, const Signals& signals) {
  const bool from_profile = part.attr("from_profile").cast<bool>();
  const bool from_listings = part.attr("from_listings").cast<bool>();
  require(!from_listings || signals.markets.columns.rows > 0, "links of listings need markets");
  const Offset items = signals.members.size;
  const Offset rows = from_profile    ? -1
                      : from_listings ? signals.markets.listings.columns.size
                                      : items;
  Links links{weighted_field(part.attr("table"), rows, items),
              {},
              from_profile,
              from_listings,
              part.attr("is_sequential").cast<bool>(),
              part.attr("budget").cast<Code>()};
  require(links.budget > 0, "links need a budget");
  require(links.table.values.size == links.table.pattern.columns.size, "links need weights");
  require(has_distinct_rows(links.table.pattern, items), "a row of links has an item twice");
  for_each_part(part, "weightings", [&](const std::string& label, const py::object& each) {
    const std::string of = each.attr("of").cast<std::string>();
    require(of == "all" || of == "current" || of == "evidence", "a weighting is of unknown events");
    links.weightings.push_back({name + "." + label, each.attr("per_event").cast<float>(),
                                float(each.attr("per_span").cast<double>() / signals.span),
                                each.attr("by_rating").cast<bool>(), of == "current",
                                of == "evidence"});
  });
  require(!links.weightings.empty() && links.weightings.size() <= kMaxWeightings,
          "links need one to four weightings");
  return links;
}

Embeddings embeddings_of(const std::string& name, const py::object& part, Offset items,
                         const std::vector<Embeddings>& earlier) {
  const int place = earlier.size();
  require(place < 256, "there are too many embeddings");
  Embeddings embeddings{name, padded(matrix_field<float>(part, "items", items)), {}, place, {}};
  if (!part.attr("solver").is_none()) embeddings.solver = als_of(part);
  if (!part.attr("cells").is_none()) embeddings.cells = span_field<Code>(part, "cells", items);
  embeddings.blocks = part.attr("blocks").cast<int>();
  embeddings.is_sequential = part.attr("is_sequential").cast<bool>();
  require_within(embeddings.cells, -1, items);
  if (part.attr("space").is_none()) return embeddings;
  const auto found = std::find_if(earlier.begin(), earlier.end(), [&](const Embeddings& each) {
    return each.name == part.attr("space").cast<std::string>();
  });
  require(found != earlier.end() && found->items.cols == embeddings.items.cols,
          "embeddings need the space of earlier ones of their width");
  embeddings.space = found->space;
  embeddings.is_sequential = found->is_sequential;
  return embeddings;
}

// Of the Signals of ranking/scorer.py, whose arrays must outlive the result.
Signals signals_of(const py::object& owner) {
  Signals signals;
  signals.members = mask_field(owner, "members");
  const Offset items = signals.members.size;
  signals.domains = span_field<Domain>(owner, "domains", items);
  require_within(signals.domains, 0, kDomainLimit);

  const py::object stats = owner.attr("stats"), columns = owner.attr("columns");
  signals.kind_weights = span_field<float>(stats, "kind_weights", kKinds);
  signals.has_order = stats.attr("has_order").cast<bool>();
  signals.repeats = stats.attr("repeats").cast<bool>();
  signals.span = stats.attr("span").cast<float>();
  require(signals.span > 0, "the span must be positive");
  signals.visit_gap = stats.attr("visit_gap").cast<float>();
  signals.uses_own_history = owner.attr("uses_own_history").cast<bool>();

  for (const py::handle name : columns) signals.column_names.push_back(name.cast<std::string>());
  const Offset width = (signals.column_names.size() + 7) / 8 * 8;
  signals.columns = matrix_field<float>(owner, "column_matrix", items, width);
  const auto column = [&](const char* name) { return span(exactly<float>(columns[name]), items); };
  signals.popularity = column("popularity.share");
  signals.log_users = column("popularity.log_users");
  signals.mean_date = column("popularity.mean_date");
  signals.date_spread = column("popularity.date_spread");

  if (!owner.attr("markets").is_none()) signals.markets = markets_of(owner.attr("markets"), items);
  for_each_part(owner, "links", [&](const std::string& name, const py::object& part) {
    signals.links.push_back(links_of(name, part, signals));
  });
  for_each_part(owner, "embeddings", [&](const std::string& name, const py::object& part) {
    signals.embeddings.push_back(embeddings_of(name, part, items, signals.embeddings));
  });
  for_each_part(owner, "sparse_embeddings", [&](const std::string& name, const py::object& part) {
    const Code terms = part.attr("column_count").cast<Code>();
    require(terms >= 0 && terms <= 1 << 26, "sparse embeddings are too wide");
    signals.sparse_embeddings.push_back({name, weighted_field(part, items, terms), terms});
  });
  return signals;
}

// A Scorer, and the Python objects whose arrays it reads.
struct HeldScorer : Scorer {
  explicit HeldScorer(const py::object& owner) : Scorer(signals_of(owner)) {
    require(layout().width() >= 16, "there are too few features");  // for the widest vector
    // Holding the owner itself would make a cycle that the collector cannot see.
    for (const char* name : {"members", "domains", "stats", "fitted", "column_matrix"})
      held.push_back(owner.attr(name));
  }

  std::vector<py::object> held;
};

// A Shelf, which serves no scorer but its own.
struct HeldShelf : Shelf {
  const Scorer* scorer;
  py::object owner;
};

HeldShelf shelf_of(py::object owner, const std::optional<In<bool>>& allowed,
                   const std::optional<In<float>>& boosts) {
  const Scorer& scorer = owner.cast<const HeldScorer&>();
  const Offset items = scorer.signals().members.size;
  const auto mask = allowed ? as_bytes(span(*allowed, items)) : Span<const std::uint8_t>{};
  const auto factors = boosts ? span(*boosts, items) : Span<const float>{};
  return {run(1, [&](auto&) { return Shelf(scorer.signals(), mask, factors); }), &scorer, owner};
}

// Only the rows asked about are checked, so that one user's list costs no pass over all users.
std::vector<History> histories_of(const py::object& all, Span<const Code> users,
                                  Offset item_count) {
  const Span<const Offset> starts = span_field<Offset>(all, "starts");
  const Span<const Code> items = span_field<Code>(all, "item");
  const auto column = [&](auto type, const char* name) {
    using T = decltype(type);
    return all.attr(name).is_none() ? static_cast<const T*>(nullptr)
                                    : span_field<T>(all, name, items.size).data;
  };
  const auto times = column(double{}, "time");
  const auto kinds = column(std::uint8_t{}, "kind"), flags = column(std::uint8_t{}, "flags");
  const auto quantities = column(float{}, "quantity"), stars = column(float{}, "stars");
  require_within(users, -1, starts.size - 1);
  std::vector<History> histories(users.size);
  for (Offset row = 0; row < users.size; ++row) {
    if (users[row] < 0) continue;
    const Offset begin = starts[users[row]], end = starts[users[row] + 1];
    require(0 <= begin && begin <= end && end <= items.size, "a history is out of range");
    const auto from = [&](auto values) { return values ? values + begin : values; };
    histories[row] = {{items.data + begin, end - begin},
                      from(times),
                      from(kinds),
                      from(flags),
                      from(quantities),
                      from(stars)};
    require_within(histories[row].items, 0, item_count);
  }
  return histories;
}

Query query_of(const py::object& owner, const Signals& signals) {
  const Offset items = signals.members.size;
  Query query{};
  query.histories = histories_of(owner.attr("histories"), span_field<Code>(owner, "users"), items);
  const auto by_user = [&](const char* name, Offset columns) {
    const py::object table = owner.attr(name);
    return table.is_none() ? Weighted{} : weighted_field(table, query.histories.size(), columns);
  };
  Offset terms = INT32_MAX;
  for (const Links& links : signals.links)
    terms = links.from_profile ? std::min(terms, links.table.pattern.rows()) : terms;
  if (signals.markets.columns.rows > 0 && !owner.attr("markets").is_none()) {
    query.markets = span_field<Domain>(owner, "markets", query.histories.size());
    require_within(query.markets, -1, signals.markets.listings.rows());
  }
  query.now = owner.attr("now").cast<double>();
  query.profiles = by_user("profiles", terms);
  query.allow = by_user("allow", items).pattern;
  query.deny = by_user("deny", items).pattern;
  query.baskets = by_user("baskets", items).pattern;
  const std::string placement = py::str(owner.attr("placement"));
  query.is_visit = placement == "visit", query.is_again = placement == "again";
  query.exclude_seen = owner.attr("exclude_seen").cast<bool>();
  if (!owner.attr("allowed").is_none()) query.allowed = mask_field(owner, "allowed", items);
  return query;
}

Retrieval retrieval_of(const py::object& owner, const Scorer& scorer, Code depth, Code seen_depth) {
  require(depth >= 1 && seen_depth >= 0, "the depth is out of range");
  return {span_field<float>(owner, "weights", scorer.layout().width()),
          span_field<float>(owner, "biases", scorer.signals().members.size),
          span_field<float>(owner, "market_biases", scorer.signals().markets.columns.rows),
          depth,
          seen_depth,
          owner.attr("is_sequential").cast<bool>()};
}

Examples examples_of(const py::object& owner, Offset lists = -1, Offset width = -1) {
  const auto labels = out_matrix<float>(owner.attr("labels"), lists);
  require(labels.cols > kSampledRows, "the examples have too few rows");
  return {out_matrix<float>(owner.attr("features"), labels.rows * labels.cols, width),
          out_matrix<float>(owner.attr("sample_weights"), labels.rows, labels.cols), labels,
          labels.cols - kSampledRows};
}

py::tuple top(const HeldScorer& scorer, py::object request, py::object first_stage, Code depth,
              py::object second_stage, const HeldShelf* shelf, Code k, int threads) {
  Query query = query_of(request, scorer.signals());
  const Offset item_count = scorer.signals().members.size;
  if (!request.attr("boosts").is_none())
    query.boosts = span_field<float>(request, "boosts", item_count);
  query.pins = span_field<Code>(request, "pins");
  require_within(query.pins, 0, item_count);
  require(!shelf || shelf->scorer == &scorer, "the shelf is another scorer's");
  query.shelf = shelf;
  Retrieval retrieval = retrieval_of(first_stage, scorer, depth, depth / 2);
  retrieval.length = k;
  const Offset users = query.histories.size(), width = scorer.layout().width();
  require(k >= 0, "k is out of range");
  const Ranking ranking{{matrix_field<float>(second_stage, "weights", width + 1, kUnits)},
                        matrix_field<float>(second_stage, "limits", 2, width),
                        matrix_field<float>(second_stage, "offsets", 2, item_count),
                        second_stage.attr("owned_offset").cast<float>(),
                        second_stage.attr("total_weights").is_none()
                            ? Span<const float>{}
                            : span_field<float>(second_stage, "total_weights", width + 1)};
  const Offset explained = request.attr("reasons").cast<bool>() ? k : 0;
  In<Code> items({users, Offset{k}}), because({users, explained});
  In<float> scores({users, Offset{k}});
  In<std::uint8_t> why({users, explained});
  const Lists lists{out_matrix<Code>(items), out_matrix<float>(scores),
                    out_matrix<std::uint8_t>(why), out_matrix<Code>(because)};
  run(threads, [&](auto& workers) { scorer.top(query, retrieval, ranking, lists, workers); });
  return py::make_tuple(items, scores, why, because);
}

void write_examples(const HeldScorer& scorer, py::object request, py::object first_stage,
                    Code depth, Code seen_depth, py::object wanted, std::uint64_t seed,
                    py::object out, int threads) {
  const Query query = query_of(request, scorer.signals());
  const Retrieval retrieval = retrieval_of(first_stage, scorer, depth, seen_depth);
  const Offset users = query.histories.size();
  const Examples examples = examples_of(out, users, scorer.layout().width());
  require(examples.candidates == Offset{depth} + seen_depth, "the examples are for another depth");
  const Weighted answers = weighted_field(wanted, users, scorer.signals().members.size);
  run(threads, [&](auto& workers) {
    scorer.write_examples(query, retrieval, answers, seed, examples, workers);
  });
}

}  // namespace

void bind_ranker(py::module_& module) {
  module.attr("BLEND_UNITS") = kUnits;
  module.attr("HEAD_ROWS") = kHeadRows;
  module.attr("SAMPLED_ROWS") = kSampledRows;
  module.attr("FIRST_ENTRIES") = Retrieval::kFirstEntries;
  module.attr("LONGEST_PAGE") = Retrieval::kLongestPage;
  module.attr("SKETCH_RANK") = kSketchRank;
  py::class_<HeldShelf>(module, "Shelf", py::module_local()).def(py::init(&shelf_of));
  py::class_<HeldScorer>(module, "Scorer", py::module_local())
      .def(py::init<py::object>())
      .def("features",
           [](const HeldScorer& scorer) {
             return py::make_tuple(scorer.layout().names, scorer.layout().is_cheap);
           })
      .def("top", top)
      .def("write_examples", write_examples);

  module.def("blend_gradient", [](In<float> weights, py::object owner, float tail,
                                  In<float> anchors, In<Code> lists, int threads) {
    const Examples examples = examples_of(owner);
    const Blend blend{matrix(weights, examples.features.cols + 1, kUnits)};
    const Objective objective{tail, span(anchors, examples.labels.rows)};
    const auto chosen = codes(lists, examples.labels.rows);
    In<double> gradient({blend.weights.rows, Offset{kUnits}});
    const auto out = out_matrix<double>(gradient);
    run(threads,
        [&](auto& workers) { blend_gradient(blend, examples, objective, chosen, out, workers); });
    return gradient;
  });

  module.def("blend_outputs", [](In<float> weights, py::object owner, In<Code> lists, int threads) {
    const Examples examples = examples_of(owner);
    const Blend blend{matrix(weights, examples.features.cols + 1, kUnits)};
    const auto chosen = codes(lists, examples.labels.rows);
    In<float> outputs({chosen.size, examples.labels.cols});
    const auto out = out_matrix<float>(outputs);
    run(threads, [&](auto& workers) { blend_outputs(blend, examples, chosen, out, workers); });
    return outputs;
  });
}

}  // namespace xdcf::bindings
