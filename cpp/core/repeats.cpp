#include "core/repeats.hpp"

#include <algorithm>

#include "core/huge_pages.hpp"

namespace xdcf {
namespace {

constexpr Offset kRowsPerWord = 4;
constexpr Offset kAhead = 32;

// A pair's word in a Bloom filter, and its three bits there.
struct Place {
  std::size_t word;
  std::uint32_t bits;
};

inline Place place_of(Code user, Code item, std::uint64_t words) {
  std::uint64_t hash = static_cast<std::uint64_t>(user) << 32 | static_cast<std::uint32_t>(item);
  hash *= 0x9e3779b97f4a7c15u;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
  return {static_cast<std::size_t>((hash >> 32) * words >> 32),
          1u << (hash >> 17 & 31) | 1u << (hash >> 22 & 31) | 1u << (hash >> 27 & 31)};
}

}  // namespace

void mark_possible_repeats(Span<const Code> user, Span<const Code> item, Span<bool> marks,
                           const Workers& workers) {
  struct Word {
    std::uint32_t once, twice;
  };
  const Offset rows = user.size, words = rows / kRowsPerWord + 1;
  auto filter = on_huge_pages<Word>(words);
  const auto visit = [&](Offset begin, Offset end, auto&& act) {
    for (Offset row = begin; row < end; ++row) {
      if (row + kAhead < rows)
        __builtin_prefetch(&filter[place_of(user[row + kAhead], item[row + kAhead], words).word]);
      const Place place = place_of(user[row], item[row], words);
      act(row, filter[place.word], place.bits);
    }
  };
  constexpr Offset grain = 1 << 18;
  for (Offset begin = 0; begin < rows; begin += grain) {
    workers.poll();
    visit(begin, std::min(begin + grain, rows), [](Offset, Word& word, std::uint32_t bits) {
      word.twice |= (word.once & bits) == bits ? bits : 0;
      word.once |= bits;
    });
  }
  workers.parallel_for(rows, grain, [&](Offset begin, Offset end, int) {
    visit(begin, end, [&](Offset row, const Word& word, std::uint32_t bits) {
      marks[row] = (word.twice & bits) == bits;
    });
  });
}

template <class T>
Offset keep_rows(Span<T> values, Span<const bool> keep) {
  Offset kept = 0;
  for (Offset row = 0; row < values.size; ++row) {
    values[kept] = values[row];
    kept += reinterpret_cast<const std::uint8_t&>(keep[row]) != 0;  // NumPy allows any byte
  }
  return kept;
}

template Offset keep_rows(Span<Domain>, Span<const bool>);
template Offset keep_rows(Span<Code>, Span<const bool>);
template Offset keep_rows(Span<double>, Span<const bool>);

}  // namespace xdcf
