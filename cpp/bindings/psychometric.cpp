// The block grid, and the kernels of CFMPM and TLMPM.
#include "core/psychometric/psychometric.hpp"

#include "bindings/arrays.hpp"

namespace xdcf::bindings {
namespace {

using namespace psychometric;

template <class T>
Matrix<T> matrix_of(const py::handle& array) {
  if constexpr (std::is_const_v<T>) {
    return matrix(exactly<float>(array));
  } else {
    return out_matrix<float>(array);
  }
}

// `model` is a Python object with the fields of Parameters.
template <class T>
Parameters<T> parameters(const py::object& model) {
  Parameters<T> found;
  found.users = matrix_of<T>(model.attr("users"));
  found.items = matrix_of<T>(model.attr("items"));
  if constexpr (std::is_const_v<T>) {
    found.thresholds = span(exactly<float>(model.attr("thresholds")));
  } else {
    found.thresholds = out_span<float>(model.attr("thresholds"));
  }
  found.dimensions = model.attr("dimensions").cast<int>();
  found.centre = model.attr("centre").cast<float>();
  const auto combine = model.attr("combine").cast<std::string>();
  found.combine = combine == "max"   ? Combine::kMax
                  : combine == "min" ? Combine::kMin
                                     : Combine::kSum;
  const Offset width = found.items.cols;
  require(width % kPadding == 0 && width <= kMaxWidth && found.users.cols == 2 * width &&
              found.dimensions >= 1 && found.dimensions <= width,
          "the rows do not fit the number of dimensions");
  require(found.thresholds.size >= 2 && found.thresholds.size <= kMaxLevels,
          "there are too few or too many thresholds");
  return found;
}

Rates rates_of(const py::object& rates) {
  const auto get = [&](const char* name) { return rates.attr(name).cast<float>(); };
  return {get("interest"),         get("difficulty"),
          get("weight"),           get("threshold"),
          get("interest_penalty"), get("difficulty_penalty"),
          get("weight_penalty"),   get("threshold_penalty"),
          get("resting_weight"),   rates.attr("threshold_stride").cast<int>()};
}

}  // namespace

void bind_psychometric(py::module_& module) {
  py::class_<BlockGrid>(module, "BlockGrid", py::module_local())
      .def(py::init([](In<Offset> starts, In<Code> items, In<float> values, Code item_count,
                       int side, int threads) {
        require(item_count >= 0, "the number of items is negative");
        const Sparse rated = sparse(starts, items, item_count);
        const auto targets = span(values, rated.columns.size);
        return run(threads, [&](auto& workers) {
          return BlockGrid(rated, targets, item_count, side, workers);
        });
      }))
      .def("ratings", [](const BlockGrid& grid) {
        py::list rows;
        for (const Rating& each : grid.ratings()) {
          rows.append(py::make_tuple(each.user, each.item, each.value));
        }
        return rows;
      });

  module.def("psychometric_epoch", [](py::object model, py::object rates, In<float> user_factors,
                                      In<float> item_factors, BlockGrid& grid, std::uint64_t seed,
                                      int number, int threads) {
    const auto found = parameters<float>(model);
    require(found.users.rows == grid.user_count() && found.items.rows == grid.item_count(),
            "the grid belongs to other users or items");
    const auto by_user = span(user_factors, found.users.rows);
    const auto by_item = span(item_factors, found.items.rows);
    const Rates steps = rates_of(rates);
    return run(threads, [&](auto& workers) {
      return epoch(found, steps, by_user, by_item, grid, seed, number, workers);
    });
  });

  module.def("psychometric_fit_rows", [](py::object model, bool rows_are_users, py::array rows,
                                         In<float> factors, In<Offset> starts, In<Code> others,
                                         In<float> values, py::object rates, int epochs,
                                         float decay, std::uint64_t seed, int threads) {
    const auto found = parameters<const float>(model);
    const auto own = rows_are_users ? found.users : found.items;
    const Sparse rated = sparse(starts, others, (rows_are_users ? found.items : found.users).rows);
    const auto out = out_matrix<float>(rows, rated.rows(), own.cols);
    const auto by_row = span(factors, out.rows);
    const auto targets = span(values, rated.columns.size);
    const Rates steps = rates_of(rates);
    run(threads, [&](auto& workers) {
      fit_rows(found, rows_are_users, out, by_row, rated, targets, steps, epochs, decay, seed,
               workers);
    });
  });

  module.def("psychometric_score", [](py::object model, bool most_probable, In<float> resting_user,
                                      In<float> resting_item, In<Code> users, In<Code> items,
                                      int threads) {
    const auto found = parameters<const float>(model);
    const auto user_prior = span(resting_user, found.users.cols);
    const auto item_prior = span(resting_item, found.items.cols);
    const auto user_codes = codes_or_unknown(users, found.users.rows);
    const auto item_codes = codes_or_unknown(items, found.items.rows, user_codes.size);
    In<float> scores(user_codes.size);
    const auto out = out_span<float>(scores);
    run(threads, [&](auto& workers) {
      score(found, most_probable, user_prior, item_prior, user_codes, item_codes, out, workers);
    });
    return scores;
  });
}

}  // namespace xdcf::bindings
