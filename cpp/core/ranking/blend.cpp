#include "core/ranking/blend.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/base/eight.hpp"

namespace xdcf::ranking {
namespace {

// The vectors of a row of units, and the rows whose sums then fill most registers.
constexpr int kVectors = kUnits / kLanes, kRowsAtOnce = std::max(1, 12 / kVectors);

// Adds to each of kRows rows of `out` the sum over `depth` steps of a number from `left` times a
// row of `right`.
template <int kRows>
void add_rows(const float* left, Offset next_row, Offset next_step, const float* right,
              Offset depth, float* out) {
  Floats sums[kRows][kVectors] = {};
  for (Offset step = 0; step < depth; ++step, left += next_step, right += kUnits) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int part = 0; part < kVectors; ++part)
        sums[row][part] += left[row * next_row] * load(right + kLanes * part);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int part = 0; part < kVectors; ++part, out += kLanes)
      store(out, load(out) + sums[row][part]);
  }
}

void add_product(const float* left, Offset next_row, Offset next_step, const float* right,
                 Offset rows, Offset depth, float* out) {
  Offset row = 0;
  for (; row + kRowsAtOnce <= rows; row += kRowsAtOnce)
    add_rows<kRowsAtOnce>(left + row * next_row, next_row, next_step, right, depth,
                          out + row * kUnits);
  for (; row < rows; ++row)
    add_rows<1>(left + row * next_row, next_row, next_step, right, depth, out + row * kUnits);
}

// The least that each unit of a part can be.
Floats floors(int part) {
  Floats least{};
  if (part == kVectors - 1) least[kLanes - 1] = std::numeric_limits<float>::lowest();
  return least;
}

Matrix<const float> rows_of(const Examples& examples, Code list) {
  const Offset rows = examples.labels.cols;
  return {examples.features[list * rows], rows, examples.features.cols};
}

float total(const float* values, Offset count) {
  Eight sums{};
  Offset at = 0;
  for (; at + 8 <= count; at += 8) sums += load8(values + at);
  return std::accumulate(values + at, values + count, sum8(sums));
}

// The slope of one list's loss in each row's output.
void output_gradient(const Examples& examples, Objective objective, Code list, float* outputs,
                     float* slopes) {
  const Offset rows = examples.labels.cols;
  const float *sample_weights = examples.sample_weights[list], *labels = examples.labels[list];
  // Padding falls far below every real row.
  for (Offset row = 0; row < rows; ++row) outputs[row] -= sample_weights[row] > 0 ? 0.0f : 1e30f;
  std::fill(outputs + rows, outputs + round_up(rows), -1e30f);
  Floats by_lane = load(outputs);
  for (Offset row = 0; row < rows; row += kLanes) by_lane = vmax(by_lane, load(outputs + row));
  float highest = by_lane[0];
  for (int lane = 1; lane < kLanes; ++lane) highest = std::max(highest, by_lane[lane]);
  for (Offset row = 0; row < rows; row += kLanes)
    store(outputs + row, vexp(vclamp(load(outputs + row) - highest, -40, 0)));
  for (Offset row = 0; row < rows; ++row) outputs[row] *= sample_weights[row];

  const Offset leading = examples.candidates;
  const float mass = total(outputs, leading) + 1e-30f, weight = total(labels, leading);
  const float all = mass + total(outputs + leading, rows - leading);
  const float all_weight = weight + total(labels + leading, rows - leading);
  const float drift = objective.anchors[list] * std::clamp(highest + std::log(all), -3.0f, 3.0f);
  const float overall = (objective.tail * all_weight + drift) / all;
  for (Offset row = 0; row < rows; ++row)
    slopes[row] = outputs[row] * overall - labels[row] * objective.tail;
  for (Offset row = 0; row < leading; ++row)
    slopes[row] += outputs[row] * (weight / mass) - labels[row];
}

}  // namespace

void Blend::apply(Matrix<const float> features, float* units, float* outputs) const {
  std::fill_n(units, features.rows * kUnits, 0.0f);
  // Examples come from main memory, and the processor does not foresee reads along several rows.
  constexpr Offset kRows = 2 * kRowsAtOnce;
  for (Offset row = 0; row < features.rows; row += kRows) {
    const Offset ahead = std::min(row + kRows, features.rows);
    prefetch_row(features[ahead], std::min(kRows, features.rows - ahead) * features.cols);
    add_product(features[row], features.cols, 1, weights.data, ahead - row, width(),
                units + row * kUnits);
  }
  for (Offset row = 0; row < features.rows; ++row) {
    Floats terms{};
    for (int part = 0; part < kVectors; ++part, units += kLanes) {
      const Floats unit = vmax(load(units), floors(part));
      store(units, unit);
      terms += unit * load(weights[width()] + kLanes * part);
    }
    outputs[row] = sum(terms);
  }
}

void Blend::gradient(const float* units, float* by_feature) const {
  float open[kUnits];
  for (int unit = 0; unit < kUnits; ++unit)
    open[unit] = units[unit] > 0 || unit == kUnits - 1 ? weights[width()][unit] : 0;
  for (int at = 0; at < width(); ++at) by_feature[at] = dot8(weights[at], open, kUnits);
}

void blend_gradient(const Blend& blend, const Examples& examples, Objective objective,
                    Span<const Code> lists, Matrix<double> gradient, const Workers& workers) {
  constexpr Offset kGrain = 8;
  const Offset rows = examples.labels.cols, width = blend.width();
  std::vector<std::vector<float>> chunks(chunk_count(lists.size, kGrain));
  workers.parallel_for(lists.size, kGrain, [&](Offset begin, Offset end, int) {
    std::vector<float>& sums = chunks[begin / kGrain];
    sums.resize((width + 1) * kUnits);
    std::vector<float> units(rows * kUnits), outputs(round_up(rows)), slopes(rows);
    for (Offset at = begin; at < end; ++at) {
      const Matrix<const float> features = rows_of(examples, lists[at]);
      blend.apply(features, units.data(), outputs.data());
      output_gradient(examples, objective, lists[at], outputs.data(), slopes.data());
      add_product(slopes.data(), 0, 1, units.data(), 1, rows, &sums[width * kUnits]);
      for (Offset row = 0; row < rows; ++row) {
        for (int part = 0; part < kVectors; ++part) {
          float* unit = &units[row * kUnits + kLanes * part];
          const Floats slope = slopes[row] * load(blend.weights[width] + kLanes * part);
          store(unit, load(unit) > floors(part) ? slope : Floats{});
        }
      }
      add_product(features.data, 1, width, units.data(), width, rows, sums.data());
    }
  });
  add_in_order(chunks, gradient);
}

void blend_outputs(const Blend& blend, const Examples& examples, Span<const Code> lists,
                   Matrix<float> outputs, const Workers& workers) {
  workers.parallel_for(lists.size, 32, [&](Offset begin, Offset end, int) {
    std::vector<float> units(outputs.cols * kUnits);
    for (Offset at = begin; at < end; ++at)
      blend.apply(rows_of(examples, lists[at]), units.data(), outputs[at]);
  });
}

}  // namespace xdcf::ranking
