#include "core/bayes/copies.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace xdcf::bayes {
namespace {

// A row may visit this many ratings of other rows: some for each of its own, and some more.
constexpr Offset kVisitsEach = 16;
constexpr Offset kVisitsMore = 256;
constexpr double kPriorVotes = 2;  // keep a likeness low that rests on few other rows

}  // namespace

void likeliest_originals(Marks by_row, Marks by_column, Span<Code> originals, Span<float> likeness,
                         const Workers& workers) {
  const Sparse rows = by_row.pattern, columns = by_column.pattern;
  std::vector<std::vector<Code>> votes_of(workers.threads());
  workers.parallel_for(rows.rows(), 256, [&](Offset begin, Offset end, int worker) {
    std::vector<Code>& votes = votes_of[worker];
    votes.resize(rows.rows());
    std::vector<std::pair<Offset, Offset>> lengths;
    std::vector<Code> found;
    for (Offset row = begin; row < end; ++row) {
      originals[row] = -1, likeness[row] = 0;
      const Offset count = rows[row].size, budget = kVisitsEach * count + kVisitsMore;
      if (count < 2) continue;
      lengths.clear();
      for (Offset at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
        const Offset length = columns[rows.columns[at]].size;
        if (length > 1 && length <= budget / 2) lengths.emplace_back(length, at);
      }
      std::make_heap(lengths.begin(), lengths.end(), std::greater<>());
      Offset visits = 0, size = 0, visited = 0;
      found.resize(std::max<Offset>(found.size(), budget + 1));
      for (auto last = lengths.end(); last > lengths.begin(); --last) {
        const auto [length, at] = lengths.front();
        if (visits + length > budget) break;
        std::pop_heap(lengths.begin(), last, std::greater<>());
        visits += length, ++visited;
        const Offset first = columns.starts[rows.columns[at]];
        for (Offset other = first; other < first + length; ++other) {
          found[size] = columns.columns[other];
          size += by_column.marks[other] == by_row.marks[at];
        }
      }
      for (Offset at = 0; at < size; ++at) ++votes[found[at]];
      double best = 0, pairs = 0, chances = kPriorVotes;
      votes[row] = 0;
      for (Offset at = 0; at < size; ++at) {
        const Code other = found[at], given = std::exchange(votes[other], 0);
        // Rows that agree nearly everywhere may be further copies.
        if (4 * given < 3 * visited) pairs += given * (given - 1.0), chances += given;
        if (given < 2 || given <= best) continue;
        const Offset length = rows[other].size;
        if (length < count || (length == count && other >= row)) continue;
        // A long row gets votes by chance, in step with its share of all ratings.
        const double score = given - static_cast<double>(length) * size / rows.columns.size;
        if (score > best) best = score, originals[row] = other;
      }
      if (best > 0) likeness[row] = pairs / (chances * (visited - 1));
    }
  });
}

void match_ratings(Sparse by_row, Span<const Code> originals, Span<Code> matches,
                   const Workers& workers) {
  workers.parallel_for(by_row.rows(), 256, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row) {
      const Span<const Code> theirs =
          originals[row] < 0 ? Span<const Code>{} : by_row[originals[row]];
      const Code* next = theirs.begin();
      const bool alike = theirs.size < 16 * by_row[row].size;  // then a merge beats a search
      for (Offset at = by_row.starts[row]; at < by_row.starts[row + 1]; ++at) {
        const Code column = by_row.columns[at];
        if (!alike) next = std::lower_bound(next, theirs.end(), column);
        while (next < theirs.end() && *next < column) ++next;
        matches[at] = next < theirs.end() && *next == column ? next - by_row.columns.data : -1;
      }
    }
  });
}

}  // namespace xdcf::bayes
