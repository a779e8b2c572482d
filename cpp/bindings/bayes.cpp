// BayesCF's kernels. Their structures arrive as Python objects with the same fields.
#include "core/bayes/bayes.hpp"

#include "bindings/arrays.hpp"
#include "core/bayes/copies.hpp"
#include "core/bayes/predict.hpp"
#include "core/bayes/terms.hpp"

namespace xdcf::bindings {
namespace {

using namespace bayes;

Sweep sweep_of(const py::object& sweep) {
  return {sweep.attr("factors").cast<int>(),
          sweep.attr("styles").cast<int>(),
          sweep.attr("seed").cast<std::uint64_t>(),
          sweep.attr("number").cast<int>(),
          sweep.attr("warming").cast<bool>(),
          sweep.attr("relaxation").cast<float>(),
          std::max(sweep.attr("style_period").cast<int>(), 1),
          sweep.attr("same_streams").cast<bool>()};
}

void require_traits(Offset width, int factors, int styles) {
  require(factors >= 0 && factors <= kMaxFactors && styles >= 0 &&
              width >= Offset{factors} + 2 + styles,
          "the traits do not hold the factors and styles");
}

Domains domains_of(const py::object& domains, int styles) {
  Domains found;
  found.level_counts = span_field<std::int32_t>(domains, "level_counts");
  const Offset count = found.level_counts.size;
  found.style_starts = span_field<std::int32_t>(domains, "style_starts", count);
  found.gaps = matrix_field<float>(domains, "gaps", count);
  found.anchors = matrix_field<float>(domains, "anchors", count, found.gaps.cols);
  found.locations = span_field<float>(domains, "locations", count);
  found.factor_scales = span_field<float>(domains, "factor_scales", count);
  found.user_loadings = span_field<float>(domains, "user_loadings", count);
  found.item_loadings = span_field<float>(domains, "item_loadings", count);
  require(count > 0 && found.gaps.cols <= kMaxLevels, "there are no domains, or too many levels");
  require_within(found.level_counts, 2, found.gaps.cols + 1);
  for (Offset domain = 0; domain < count; ++domain) {
    const Offset start = found.style_starts[domain];
    require(start >= 0 && start + found.level_counts[domain] - 2 <= styles,
            "a style is out of range");
  }
  return found;
}

RowState state_of(const py::object& state, const Layout& layout, Offset domains, int factors,
                  int styles) {
  RowState found;
  found.traits = padded(out_matrix<float>(state.attr("traits"), layout.rows()));
  const Offset width = found.traits.cols;
  require_traits(width, factors, styles);
  found.deviations = out_span<float>(state.attr("deviations"), layout.slots());
  found.deviation_means = out_span<float>(state.attr("deviation_means"), layout.slots());
  found.prior_means = matrix_field<float>(state, "prior_means", layout.rows(), width);
  found.prior_precision = matrix_field<float>(state, "prior_precision", -1, width);
  const Offset priors = found.prior_precision.rows / width;
  require(priors > 0 && found.prior_precision.rows % width == 0, "a prior precision is not square");
  if (priors > 1) {
    found.prior_of_row = span_field<std::uint8_t>(state, "prior_of_row", layout.rows());
    require_within(found.prior_of_row, 0, priors);
  }
  found.deviation_precisions = span_field<float>(state, "deviation_precisions");
  require(found.deviation_precisions.size == 0 || found.deviation_precisions.size == domains,
          "each domain needs a precision for its deviations");
  return found;
}

Tally tally_of(const py::object& tally, const RowState& state) {
  if (tally.is_none()) return {};
  return {out_matrix<float>(tally.attr("traits"), state.traits.rows, state.traits.cols),
          out_span<float>(tally.attr("deviations"), state.deviations.size),
          out_span<float>(tally.attr("row_spreads"), state.traits.rows),
          out_span<float>(tally.attr("slot_spreads"), state.deviations.size),
          span_field<float>(tally, "other_means", state.traits.cols),
          span_field<float>(tally, "other_variances", state.traits.cols),
          std::max(tally.attr("count").cast<int>(), 0)};
}

Summary summary_of(const py::object& summary, Offset domains, int factors, int styles) {
  Summary found;
  found.traits = padded(matrix_field<float>(summary, "traits"));
  require_traits(found.traits.cols, factors, styles);
  require(domains > 0 && found.traits.rows >= domains, "each domain needs a row for the unknown");
  found.variances = span_field<float>(summary, "variances", found.traits.rows);
  const py::object slots = summary.attr("slots");
  if (slots.is_none()) return found;
  found.row_slots = span_field<Offset>(slots, "starts", found.traits.rows + 1);
  found.slot_domains = span_field<Domain>(slots, "domains");
  found.deviations = span_field<float>(slots, "deviations", found.slot_domains.size);
  found.slot_variances = span_field<float>(slots, "variances", found.slot_domains.size);
  found.absent_variances = span_field<float>(summary, "absent_variances", domains);
  const py::object carry = summary.attr("carry_over");
  if (carry.is_none()) return found;
  found.carry_centres = matrix_field<float>(carry, "centres", domains, factors + 1);
  found.carry_effects = matrix_field<float>(carry, "effects", domains, factors + 1);
  found.carry_offsets = span_field<float>(carry, "offsets", domains);
  found.carry_shrinks = span_field<float>(carry, "shrinks", domains);
  found.carry_variances = span_field<float>(carry, "variances", domains);
  return found;
}

// The observations, with the level counts that their levels were checked against.
struct Checked {
  Observations data;
  std::vector<std::int32_t> level_counts;
};

// What every step reads from a chain.
struct Chain {
  Checked& checked;
  Sweep sweep;
  Domains domains;
  RowState users, items;

  Chain(const py::object& chain, const py::object& given)
      : checked(chain.attr("observations").cast<Checked&>()),
        sweep(sweep_of(given)),
        domains(domains_of(chain.attr("domains"), sweep.styles)),
        users(state_of(chain.attr("users"), checked.data.users, count(), sweep.factors,
                       sweep.styles)),
        items(state_of(chain.attr("items"), checked.data.items, count(), sweep.factors, 0)) {
    require(std::equal(checked.level_counts.begin(), checked.level_counts.end(),
                       domains.level_counts.begin(), domains.level_counts.end()),
            "the observations belong to other domains");
  }

  Offset count() const { return domains.level_counts.size; }
};

template <class T>
In<T> copy_of(const std::vector<T>& values) {
  return In<T>(values.size(), values.data());
}

}  // namespace

void bind_bayes(py::module_& module) {
  py::class_<Checked>(module, "Observations", py::module_local())
      .def(py::init([](In<Offset> starts, In<Code> items, In<Domain> domains,
                       In<std::uint8_t> levels, Code item_count, In<std::int32_t> level_counts,
                       int threads) {
        const auto counts = span(level_counts);
        const Sparse rated = sparse(starts, items, item_count);
        require(item_count >= 0 && rated.columns.size <= INT32_MAX, "there are too many ratings");
        const auto domain = codes(domains, counts.size, rated.columns.size);
        const auto level = span(levels, domain.size);
        for (Offset at = 0; at < level.size; ++at) {
          require(level[at] < counts[domain[at]], "a level is off its scale");
        }
        return run(threads, [&](auto& workers) {
          return Checked{{rated, domain, level, item_count, workers},
                         {counts.begin(), counts.end()}};
        });
      }))
      .def("slots",
           [](const Checked& checked, bool of_users) {
             const Layout& layout = of_users ? checked.data.users : checked.data.items;
             return py::make_tuple(copy_of(layout.row_slots), copy_of(layout.slot_domains),
                                   copy_of(layout.slot_ratings));
           })
      .def("latents", [](const Checked& checked) { return copy_of(checked.data.latents); })
      .def("sum_profiles",
           [](const Checked& checked, bool of_users, In<float> values, int threads) {
             const Layout& own = of_users ? checked.data.users : checked.data.items;
             const Layout& other = of_users ? checked.data.items : checked.data.users;
             const auto table = padded(matrix(values, other.rows()));
             In<float> by_row({own.rows(), table.cols});
             In<double> by_domain({static_cast<Offset>(checked.level_counts.size()), table.cols});
             const auto rows = out_matrix<float>(by_row);
             const auto domains = out_matrix<double>(by_domain);
             run(threads,
                 [&](auto& workers) { sum_profiles(own, other, table, rows, domains, workers); });
             return py::make_tuple(by_row, by_domain);
           });

  module.def("draw_latents", [](py::object state, py::object sweep, bool with_moments,
                                py::object sums, int threads) {
    const Chain chain(state, sweep);
    const Tally tally = tally_of(sums, chain.users);
    In<double> moments({with_moments ? chain.count() : 0, Offset{kTerms * (kTerms + 1)}});
    const auto out = out_matrix<double>(moments);
    run(threads, [&](auto& workers) {
      draw_latents(chain.checked.data, chain.domains, chain.users, chain.items, chain.sweep, false,
                   tally, out, workers);
    });
    return moments;
  });

  module.def("gap_likelihood", [](py::object state, py::object sweep, int threads) {
    const Chain chain(state, sweep);
    In<double> result({chain.count(), chain.domains.gaps.cols});
    const auto out = out_matrix<double>(result);
    run(threads, [&](auto& workers) {
      gap_likelihood(chain.checked.data, chain.domains, chain.users, chain.items, chain.sweep, out,
                     workers);
    });
    return result;
  });

  module.def("draw_rows",
             [](py::object state, py::object sweep, bool of_users, py::object sums, int threads) {
               const Chain chain(state, sweep);
               const RowState &own = of_users ? chain.users : chain.items,
                              &other = of_users ? chain.items : chain.users;
               const Tally tally = tally_of(sums, own);
               run(threads, [&](auto& workers) {
                 draw_rows(chain.checked.data, of_users, chain.domains, own, other, chain.sweep,
                           tally, workers);
               });
             });

  module.def("draw_new_rows", [](py::object state, py::object sweep, bool of_users, py::object sums,
                                 int sweeps, int threads) {
    const Chain chain(state, sweep);
    require(!sums.is_none(), "a tally is needed");
    const Tally tally = tally_of(sums, of_users ? chain.users : chain.items);
    run(threads, [&](auto& workers) {
      draw_new_rows(chain.checked.data, of_users, chain.domains, chain.users, chain.items,
                    chain.sweep, sweeps, tally, workers);
    });
  });

  module.def(
      "slot_moments", [](py::object state, py::object sweep, bool of_users, In<float> covariates) {
        const Chain chain(state, sweep);
        In<double> result({chain.count(), Offset{16}});
        const Layout& layout = of_users ? chain.checked.data.users : chain.checked.data.items;
        slot_moments(layout, of_users ? chain.users : chain.items, span(covariates, layout.slots()),
                     out_matrix<double>(result));
        return result;
      });

  module.def("shift_slots", [](py::object state, py::object sweep, bool of_users, In<float> shifts,
                               In<float> tilts, In<float> slopes, In<float> covariates) {
    const Chain chain(state, sweep);
    const Layout& layout = of_users ? chain.checked.data.users : chain.checked.data.items;
    shift_slots(layout, span(shifts, chain.count()), span(tilts, chain.count()),
                span(slopes, chain.count()), span(covariates, layout.slots()),
                of_users ? chain.users : chain.items);
  });

  module.def("draw_terms", [](In<Offset> starts, In<Code> rows, In<float> values, In<Code> groups,
                              In<float> ridges, py::object coefficients, py::object residuals,
                              std::uint64_t seed) {
    const auto errors = padded(out_matrix<float>(residuals));
    const Sparse by_term = sparse(starts, rows, errors.rows);
    const auto drawn = out_matrix<float>(coefficients, by_term.rows(), errors.cols);
    const auto precisions = matrix(ridges, -1, errors.cols);
    const auto group = codes(groups, precisions.rows, drawn.rows);
    const auto value = span(values, rows.size());
    In<float> means({drawn.rows, drawn.cols});
    const auto out = out_matrix<float>(means);
    run(1, [&](auto& workers) {
      draw_terms(by_term, value, group, precisions, drawn, errors, seed, out, workers);
    });
    return means;
  });

  module.def("find_originals", [](In<Offset> row_starts, In<Code> columns,
                                  In<std::uint8_t> row_marks, In<Offset> column_starts,
                                  In<Code> rows, In<std::uint8_t> column_marks, int threads) {
    const Marks by_row{sparse(row_starts, columns, column_starts.size() - 1),
                       span(row_marks, columns.size())};
    const Marks by_column{sparse(column_starts, rows, row_starts.size() - 1),
                          span(column_marks, rows.size())};
    require(columns.size() <= INT32_MAX, "there are too many ratings");
    In<Code> originals(by_row.pattern.rows()), matches(columns.size());
    In<float> likeness(by_row.pattern.rows());
    const auto alike = out_span<float>(likeness);
    const auto original = out_span<Code>(originals), match = out_span<Code>(matches);
    run(threads, [&](auto& workers) {
      likeliest_originals(by_row, by_column, original, alike, workers);
      match_ratings(by_row.pattern, original, match, workers);
    });
    return py::make_tuple(originals, likeness, matches);
  });

  module.def("gather_rows", [](py::object summary, int factors, In<Code> rows, In<Domain> domains,
                               Domain domain_count) {
    const Summary found = summary_of(summary, domain_count, factors, 0);
    const auto row_codes = codes_or_unknown(rows, found.traits.rows - domain_count);
    const auto domain_codes = codes(domains, domain_count, row_codes.size);
    In<float> traits({row_codes.size, found.traits.cols}), deviations(row_codes.size);
    gather_rows(found, factors, row_codes, domain_codes, domain_count, out_matrix<float>(traits),
                out_span<float>(deviations));
    return py::make_tuple(traits, deviations);
  });

  module.def("bayes_predict",
             [](py::object model, In<Code> users, In<Code> items, In<Domain> domains,
                py::object values, float distance, int threads) {
               const int factors = model.attr("factors").cast<int>(),
                         styles = model.attr("styles").cast<int>();
               const Domains found = domains_of(model.attr("domains"), styles);
               const Offset count = found.level_counts.size;
               const Summary user_summary = summary_of(model.attr("users"), count, factors, styles);
               Summary item_summary = summary_of(model.attr("items"), count, factors, 0);
               const auto user_codes = codes_or_unknown(users, user_summary.traits.rows - count);
               const auto item_codes =
                   codes_or_unknown(items, item_summary.traits.rows - count, user_codes.size);
               const auto domain_codes = codes(domains, count, user_codes.size);
               Question question{{}, distance, model.attr("hidden_taste").cast<float>()};
               if (!values.is_none())
                 question.values = matrix(exactly<float>(values), count, found.gaps.cols);
               In<float> result({user_codes.size, values.is_none() ? found.gaps.cols : 1});
               const auto out = out_matrix<float>(result);
               run(threads, [&](auto& workers) {
                 predict(found, user_summary, item_summary, factors, styles, user_codes, item_codes,
                         domain_codes, question, out, workers);
               });
               return result;
             });
}

}  // namespace xdcf::bindings
