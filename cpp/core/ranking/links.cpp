#include "core/ranking/links.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/batches.hpp"
#include "core/base/simd.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::ranking {
namespace {

constexpr Offset kRowsInTask = 32;

// One thread's sums for one row. All are zero between rows.
struct Sums {
  std::vector<float> by_column;
  std::vector<Code> columns;
  std::vector<float> scores[2];  // in the row's own domain, and in the others
  std::vector<Code> chosen;

  void keep_best(Offset row, Offset count, const Pruning& pruning, LinkRows& out) {
    const Span<const Domain> domains = pruning.domains;
    for (int across = 0; across <= (domains.size > 0); ++across)
      scores[across].assign(round_up(count), 0);
    if (pruning.square && row < Offset(by_column.size())) by_column[row] = 0;
    for (Offset at = 0; at < count; ++at)
      scores[0][at] = by_column[columns[at]] * pruning.column_weights[columns[at]];
    for (Offset at = 0; at < count && domains.size; ++at) {
      scores[1][at] = scores[0][at] * (domains[columns[at]] != domains[row]);
      scores[0][at] -= scores[1][at];
    }
    in_batches(count, [&](Offset first, auto size) {
      Code column[size];
      std::copy_n(&columns[first], +size, column);
      for (int at = 0; at < size; ++at) by_column[column[at]] = 0;
    });
    chosen.clear();
    for (int across = 0; across <= (domains.size > 0); ++across)
      select_best(span_of(scores[across]), pruning.most[row], chosen);
    for (Offset at = 0; at < count && domains.size; ++at) scores[0][at] += scores[1][at];
    sort_by_score(span_of(chosen), scores[0].data(), columns.data());
    out.counts.push_back(chosen.size());
    for (const Code at : chosen)
      out.columns.push_back(columns[at]), out.values.push_back(scores[0][at]);
  }
};

// Adds `weight` times the values, or ones, to distinct columns of `sums`. Where a sum starts, its
// column is put at `touched`, unless that is null. Returns the end of what was put there.
inline Code* add_row(float* sums, Span<const Code> columns, const float* values, float weight,
                     Code* touched) {
  in_batches(columns.size, [&](Offset first, auto size) {
    Code column[size];
    float before[size], after[size];
    for (int at = 0; at < size; ++at) before[at] = sums[column[at] = columns[first + at]];
    for (int at = 0; at < size; ++at)
      after[at] = before[at] + (values ? weight * values[first + at] : weight);
    for (int at = 0; at < size; ++at) sums[column[at]] = after[at];
    for (int at = 0; touched && at < size; ++at) {
      *touched = column[at];
      touched += before[at] == 0;
    }
  });
  return touched;
}

// `cost(row)` counts a row's additions. `walk(row, stride, add)` makes every stride-th part of
// them.
template <class Cost, class Walk>
std::vector<LinkRows> strongest(const Pruning& pruning, const Workers& workers, Cost cost,
                                Walk walk) {
  const Offset rows = pruning.most.size, width = pruning.column_weights.size;
  std::vector<LinkRows> chunks(chunk_count(rows, kRowsInTask));
  std::vector<Sums> scratch(workers.threads());
  workers.parallel_for(rows, kRowsInTask, [&](Offset begin, Offset end, int worker) {
    Sums& sums = scratch[worker];
    sums.by_column.resize(width);
    float* by_column = sums.by_column.data();
    for (Offset row = begin; row < end; ++row) {
      const Offset additions = pruning.most[row] > 0 ? cost(row) : 0;
      const Offset stride = additions / pruning.budget + 1;
      Offset count = 0;
      if (additions / stride > width) {  // then one pass over all columns is the cheaper way
        walk(row, stride, [&](auto... parts) { add_row(by_column, parts..., nullptr); });
        sums.columns.resize(std::max<Offset>(sums.columns.size(), width + 1));
        for (Code column = 0; column < width; ++column) {
          sums.columns[count] = column;
          count += by_column[column] != 0;
        }
      } else if (additions > 0) {
        walk(row, stride, [&](Span<const Code> columns, const float* values, float weight) {
          if (Offset(sums.columns.size()) <= count + columns.size)
            sums.columns.resize(2 * (count + columns.size) + 1);
          count = add_row(by_column, columns, values, weight, &sums.columns[count]) -
                  sums.columns.data();
        });
      }
      sums.keep_best(row, count, pruning, chunks[begin / kRowsInTask]);
    }
  });
  return chunks;
}

}  // namespace

std::vector<LinkRows> top_products(Weighted left, Weighted right, const Pruning& pruning,
                                   const Workers& workers) {
  // A middle row that is over the budget by itself links everything, and so says little.
  const auto usable = [&](Code middle) {
    const Span<const Code> columns = right.pattern[middle];
    return columns.size <= pruning.budget ? columns : Span<const Code>{};
  };
  const auto cost = [&](Offset row) {
    Offset additions = 0;
    for (const Code middle : left.pattern[row]) additions += usable(middle).size;
    return additions;
  };
  return strongest(pruning, workers, cost, [&](Offset row, Offset stride, auto add) {
    const Offset begin = left.pattern.starts[row], end = left.pattern.starts[row + 1];
    for (Offset entry = begin + row % stride; entry < end; entry += stride) {
      const Code middle = left.pattern.columns[entry];
      const float* values =
          right.values.size ? right.values.data + right.pattern.starts[middle] : nullptr;
      add(usable(middle), values, left.value(entry) * stride);
    }
  });
}

void all_products(Weighted left, Sparse right, Matrix<float> out, const Workers& workers) {
  workers.parallel_for(out.rows, 4, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row) {
      float* sums = out[row];
      std::fill_n(sums, out.cols, 0.0f);
      for (Offset entry = left.pattern.starts[row]; entry < left.pattern.starts[row + 1]; ++entry) {
        add_row(sums, right[left.pattern.columns[entry]], nullptr, left.value(entry), nullptr);
      }
    }
  });
}

void regress_rows(Weighted products, Weighted by_item, Code user_count, Span<const float> ridges,
                  Offset budget, Span<float> weights, const Workers& workers) {
  const Sparse users = by_item.pattern;
  std::vector<float> totals(users.rows());
  workers.parallel_for(users.rows(), 256, [&](Offset begin, Offset end, int) {
    for (Offset item = begin; item < end; ++item) {
      const float* values = by_item.values.data;
      totals[item] =
          std::accumulate(values + users.starts[item], values + users.starts[item + 1], 0.0);
    }
  });
  std::vector<std::vector<float>> scratch(workers.threads());
  workers.parallel_for(
      products.pattern.rows(), kRowsInTask, [&](Offset begin, Offset end, int worker) {
        scratch[worker].resize(user_count);
        float* const predictions = scratch[worker].data();  // by user; zeros between rows
        std::vector<Span<const Code>> touched;
        for (Offset row = begin; row < end; ++row) {
          Offset additions = 1;
          for (const Code item : products.pattern[row]) additions += users[item].size;
          const Code length = user_count * std::min(1.0, double(budget) / additions);
          const Code first = row * 40503 % (user_count - length + 1);
          touched.clear();
          for (Offset at = products.pattern.starts[row]; at < products.pattern.starts[row + 1];
               ++at) {
            const Code item = products.pattern.columns[at];
            Span<const Code> some = users[item];
            if (length < user_count) {
              some.data = std::lower_bound(some.begin(), some.end(), first);
              some.size =
                  std::lower_bound(some.data, users[item].end(), first + length) - some.data;
            }
            const float* const values = by_item.values.data + (some.data - users.columns.data);
            float sums[8] = {}, masses[8] = {};
            in_batches(some.size, [&](Offset from, auto size) {
              for (int k = 0; k < size; ++k) {
                sums[k] += values[from + k] * predictions[some[from + k]];
                masses[k] += values[from + k];
              }
            });
            const float mean =
                std::accumulate(sums, sums + 8, 0.0f) / std::accumulate(masses, masses + 8, 1e-20f);
            const float unexplained = products.values[at] - totals[item] * mean;
            weights[at] = std::max(0.0f, unexplained / (totals[item] + ridges[item]));
            if (weights[at] == 0) continue;
            add_row(predictions, some, nullptr, weights[at], nullptr);
            touched.push_back(some);
          }
          if (length < 8 * std::min(additions, budget)) {
            std::fill_n(predictions + first, length, 0.0f);
            continue;
          }
          for (const Span<const Code> some : touched) {
            for (const Code user : some) predictions[user] = 0;
          }
        }
      });
}

std::vector<LinkRows> top_transitions(Sparse by_user, Span<const double> times,
                                      Span<const bool> sources, Span<const bool> targets,
                                      Window window, const Pruning& pruning,
                                      const Workers& workers) {
  struct Event {
    std::uint32_t place;
    Code user;
  };
  std::vector<Offset> starts(pruning.most.size + 2);
  for (Offset place = 0; place < sources.size; ++place)
    starts[by_user.columns[place] + 2] += sources[place];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Event> by_item(times.size);
  for (Code user = 0; user < by_user.rows(); ++user) {
    if (user % 4096 == 0) workers.poll();
    for (Offset place = by_user.starts[user]; place < by_user.starts[user + 1]; ++place) {
      if (sources[place])
        by_item[starts[by_user.columns[place] + 1]++] = {std::uint32_t(place), user};
    }
  }

  const auto cost = [&](Offset item) {
    return (starts[item + 1] - starts[item]) * 2 * window.steps;
  };
  return strongest(pruning, workers, cost, [&](Offset item, Offset stride, auto add) {
    const Offset end = starts[item + 1];
    for (Offset at = starts[item]; at < end; at += stride) {
      const Offset place = by_item[at].place,
                   later = by_item[std::min(at + 4 * stride, end - 1)].place;
      for (const Offset near :
           {std::max<Offset>(later - 6, 0), later, std::min(later + 6, times.size - 1)}) {
        __builtin_prefetch(&times[near]);
        __builtin_prefetch(&by_user.columns[near]);
      }
      const Offset* bounds = &by_user.starts[by_item[at].user];
      for (const int way : {1, -1}) {
        const Offset room =
            way > 0 ? bounds[1] - 1 - place : (place - bounds[0]) * (window.backward > 0);
        float weight = stride * (way > 0 ? 1 : window.backward);
        for (Offset step = 1, left = window.steps; step <= room && left > 0; ++step) {
          const Offset other = place + way * step;
          if (!sources[other] && !targets[other]) continue;
          --left;
          const float gap = std::abs(times[other] - times[place]);
          const float closeness = 0.5f + window.seconds / (window.seconds + gap);
          if (targets[other])
            add(Span<const Code>{&by_user.columns[other], 1}, nullptr, weight * closeness);
          weight *= window.decay;
        }
      }
    }
  });
}

}  // namespace xdcf::ranking
