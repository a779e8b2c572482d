#include "core/ranking/links.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/simd.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::ranking {
namespace {

constexpr Offset kRowsAtOnce = 32;

// One thread's sums for one row. All are zero between rows.
struct Sums {
  std::vector<float> by_column;
  std::vector<Code> columns;
  std::vector<float> scores[2];  // in the row's own domain, and in the others
  std::vector<Code> chosen;
  std::vector<std::pair<float, Code>> sorted;

  void keep_best(Offset row, const Selection& selection, Links& out) {
    const Span<const Domain> domains = selection.domains;
    const Offset count = columns.size();
    for (auto& each : scores) each.assign(round_up(count), 0);
    for (Offset at = 0; at < count; ++at) {
      const Code column = columns[at];
      const float sum = std::exchange(by_column[column], 0.0f);
      if (selection.square && column == row) continue;
      scores[domains.size && domains[column] != domains[row]][at] =
          sum * selection.column_weights[column];
    }
    sorted.clear();
    for (int across = 0; across <= (domains.size > 0); ++across) {
      chosen.clear();
      select_best(span_of(scores[across]), selection.most[row], chosen);
      for (const Code at : chosen) sorted.push_back({-scores[across][at], columns[at]});
    }
    std::sort(sorted.begin(), sorted.end());
    out.counts.push_back(sorted.size());
    for (const auto& [negated, column] : sorted) {
      out.columns.push_back(column);
      out.values.push_back(-negated);
    }
  }
};

// `cost(row)` counts a row's additions, and `walk(row, stride, add)` makes every stride-th part.
template <class Cost, class Walk>
std::vector<Links> strongest(const Selection& selection, const Workers& workers, Cost cost,
                             Walk walk) {
  const Offset rows = selection.most.size, width = selection.column_weights.size;
  std::vector<Links> chunks(chunk_count(rows, kRowsAtOnce));
  std::vector<Sums> scratch(workers.threads());
  workers.parallel_for(rows, kRowsAtOnce, [&](Offset begin, Offset end, int worker) {
    Sums& sums = scratch[worker];
    sums.by_column.resize(width);
    float* by_column = sums.by_column.data();
    for (Offset row = begin; row < end; ++row) {
      const Offset additions = selection.most[row] > 0 ? cost(row) : 0;
      const Offset stride = additions / selection.budget + 1;
      Offset count = 0;
      if (additions / stride > width) {  // then one pass over all columns is the cheaper way
        walk(row, stride, [&](Code column, float value) { by_column[column] += value; });
        sums.columns.resize(width + 1);
        for (Code column = 0; column < width; ++column) {
          sums.columns[count] = column;
          count += by_column[column] > 0;
        }
      } else if (additions > 0) {
        sums.columns.resize(std::min(additions, width) + 1);
        Code* columns = sums.columns.data();
        walk(row, stride, [&](Code column, float value) {
          const float before = by_column[column];
          columns[count] = column;
          count += (before == 0) & (value > 0);
          by_column[column] = value > 0 ? before + value : before;
        });
      }
      sums.columns.resize(count);
      sums.keep_best(row, selection, chunks[begin / kRowsAtOnce]);
    }
  });
  return chunks;
}

}  // namespace

std::vector<Links> top_products(Weighted left, Weighted right, const Selection& selection,
                                const Workers& workers) {
  // A middle row that is over the budget by itself links everything, and so says little.
  const auto usable = [&](Code middle) {
    const Span<const Code> columns = right.pattern[middle];
    return columns.size <= selection.budget ? columns : Span<const Code>{};
  };
  const auto cost = [&](Offset row) {
    Offset additions = 0;
    for (const Code middle : left.pattern[row]) additions += usable(middle).size;
    return additions;
  };
  return strongest(selection, workers, cost, [&](Offset row, Offset stride, auto add) {
    const Offset begin = left.pattern.starts[row], end = left.pattern.starts[row + 1];
    for (Offset entry = begin + row % stride; entry < end; entry += stride) {
      const Code middle = left.pattern.columns[entry];
      const float weight = left.value(entry) * stride;
      if (right.values.size) {
        const float* value = right.values.data + right.pattern.starts[middle];
        for (const Code column : usable(middle)) add(column, weight * *value++);
      } else {
#pragma GCC unroll 4
        for (const Code column : usable(middle)) add(column, weight);
      }
    }
  });
}

void all_products(Weighted left, Sparse right, Matrix<float> out, const Workers& workers) {
  workers.parallel_for(out.rows, 4, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row) {
      float* sums = out[row];
      std::fill_n(sums, out.cols, 0.0f);
      for (Offset entry = left.pattern.starts[row]; entry < left.pattern.starts[row + 1]; ++entry) {
        const float weight = left.value(entry);
#pragma GCC unroll 4
        for (const Code column : right[left.pattern.columns[entry]]) sums[column] += weight;
      }
    }
  });
}

std::vector<Links> top_transitions(Sparse by_user, Span<const double> times, Window window,
                                   const Selection& selection, const Workers& workers) {
  struct Event {
    std::uint32_t place;
    Code user;
  };
  std::vector<Offset> starts(selection.most.size + 2);
  for (const Code item : by_user.columns) ++starts[item + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Event> by_item(times.size);
  for (Code user = 0; user < by_user.rows(); ++user) {
    if (user % 4096 == 0) workers.poll();
    for (Offset place = by_user.starts[user]; place < by_user.starts[user + 1]; ++place)
      by_item[starts[by_user.columns[place] + 1]++] = {std::uint32_t(place), user};
  }

  const auto cost = [&](Offset item) {
    return (starts[item + 1] - starts[item]) * 2 * window.steps;
  };
  return strongest(selection, workers, cost, [&](Offset item, Offset stride, auto add) {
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
        const Offset room = way > 0 ? bounds[1] - 1 - place : place - bounds[0];
        float weight = stride * (way > 0 ? 1 : window.backward);
        for (Offset step = 1; step <= std::min<Offset>(room, window.steps); ++step) {
          const Offset other = place + way * step;
          const float gap = std::abs(times[other] - times[place]);
          add(by_user.columns[other], weight * (0.5f + window.seconds / (window.seconds + gap)));
          weight *= window.decay;
        }
      }
    }
  });
}

}  // namespace xdcf::ranking
