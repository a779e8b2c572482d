#include "core/data/sorting.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace xdcf {
namespace {

using Key = std::uint64_t;  // the minor code above the row's number

// Sorts by the minor code, a byte at a time. Short runs are quicker by comparison.
void sort_keys(std::vector<Key>& keys, std::vector<Key>& spare, Code largest) {
  if (keys.size() < 48) return std::sort(keys.begin(), keys.end());
  spare.resize(keys.size());
  for (int shift = 0; shift < 32 && (largest >> shift) != 0; shift += 8) {
    std::array<std::uint32_t, 257> next{};
    for (const Key key : keys) ++next[((key >> (32 + shift)) & 255) + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    for (const Key key : keys) spare[next[(key >> (32 + shift)) & 255]++] = key;
    keys.swap(spare);
  }
}

std::string_view text_at(Texts texts, Offset place) {
  const Offset begin = texts.starts[place], end = texts.starts[place + 1];
  if (begin < 0 || begin > end || end > texts.bytes.size)
    throw std::invalid_argument("a text is out of range");
  return {reinterpret_cast<const char*>(texts.bytes.data) + begin,
          static_cast<std::size_t>(end - begin)};
}

}  // namespace

void transpose(Sparse matrix, Span<const float> values, Span<Offset> starts, Span<Code> rows,
               Span<float> moved, const Workers& workers) {
  // Each part of the rows has its own places in every column.
  const Offset width = starts.size - 1;
  const Offset parts =
      std::clamp<Offset>(matrix.columns.size / (4 * width + 50'000), 1, workers.threads());
  const Offset grain = matrix.rows() / parts + 1;
  std::vector<std::vector<Offset>> next(parts, std::vector<Offset>(width));
  workers.parallel_for(matrix.rows(), grain, [&](Offset begin, Offset end, int) {
    Offset* const counts = next[begin / grain].data();
    for (Offset at = matrix.starts[begin]; at < matrix.starts[end]; ++at)
      ++counts[matrix.columns[at]];
  });
  Offset total = starts[0] = 0;
  for (Offset column = 0; column < width; starts[++column] = total) {
    for (std::vector<Offset>& places : next) total += std::exchange(places[column], total);
  }
  workers.parallel_for(matrix.rows(), grain, [&](Offset begin, Offset end, int worker) {
    Offset* const places = next[begin / grain].data();
    for (Offset row = begin; row < end; ++row) {
      if (worker == 0 && row % 1024 == 0) workers.poll();
      for (Offset at = matrix.starts[row]; at < matrix.starts[row + 1]; ++at) {
        const Offset place = places[matrix.columns[at]]++;
        rows[place] = row;
        if (values.size) moved[place] = values[at];
      }
    }
  });
}

std::pair<Code, Code> range_of(Span<const Code> codes) {
  Code low = codes[0], high = codes[0];
  for (const Code code : codes) low = std::min(low, code), high = std::max(high, code);
  return {low, high};
}

bool count_codes(Span<const Code> codes, Span<Offset> counts) {
  std::fill(counts.begin(), counts.end(), 0);
  for (const Code code : codes) {
    if (code < 0 || code >= counts.size) return false;
    ++counts[code];
  }
  return true;
}

bool renumber(Span<const Code> codes, Span<const Code> new_codes, Span<Code> out) {
  for (Offset at = 0; at < codes.size; ++at) {
    if (codes[at] < 0 || codes[at] >= new_codes.size) return false;
    out[at] = new_codes[codes[at]];
  }
  return true;
}

void find_texts(Texts sorted, Texts wanted, Span<Code> places) {
  const Offset count = sorted.starts.size - 1;
  for (Offset row = 0; row < places.size; ++row) {
    const std::string_view text = text_at(wanted, row);
    Offset low = 0, high = count;
    while (low < high) {
      const Offset middle = (low + high) / 2;
      text_at(sorted, middle) < text ? low = middle + 1 : high = middle;
    }
    places[row] = low < count && text_at(sorted, low) == text ? low : -1;
  }
}

void sort_pairs(Span<const Code> major, Span<const Code> minor, Span<Offset> starts,
                Span<std::uint32_t> order, const Workers& workers) {
  std::fill(starts.begin(), starts.end(), 0);
  for (const Code code : major) ++starts[code + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Offset> next(starts.begin(), starts.end());
  for (Offset row = 0; row < major.size; ++row) {
    if (row % (1 << 20) == 0) workers.poll();
    order[next[major[row]]++] = static_cast<std::uint32_t>(row);
  }

  workers.parallel_for(starts.size - 1, 256, [&](Offset begin, Offset end, int) {
    std::vector<Key> keys, spare;
    for (Offset code = begin; code < end; ++code) {
      std::uint32_t* rows = order.data + starts[code];
      keys.resize(starts[code + 1] - starts[code]);
      Code largest = 0;
      for (std::size_t at = 0; at < keys.size(); ++at) {
        largest = std::max(largest, minor[rows[at]]);
        keys[at] = static_cast<Key>(minor[rows[at]]) << 32 | rows[at];
      }
      if (std::is_sorted(keys.begin(), keys.end())) continue;
      sort_keys(keys, spare, largest);
      for (std::size_t at = 0; at < keys.size(); ++at)
        rows[at] = static_cast<std::uint32_t>(keys[at]);
    }
  });
}

}  // namespace xdcf
