#include "core/data/repeats.hpp"

#include <algorithm>

#include "core/base/huge_pages.hpp"

namespace xdcf {
namespace {

constexpr Offset kGrain = 1 << 18;
constexpr Offset kHashed = 64;

inline std::uint64_t hash_of(Code user, Code item) {
  std::uint64_t hash = static_cast<std::uint64_t>(user) << 32 | static_cast<std::uint32_t>(item);
  hash *= 0x9e3779b97f4a7c15u;
  return (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
}

// A Bloom filter that keeps each pair's three bits in one word.
class Filter {
 public:
  explicit Filter(std::size_t words) : words_(on_huge_pages<std::uint32_t>(words + 1)) {}

  void prefetch(std::uint64_t hash) const { __builtin_prefetch(&words_[place(hash)]); }
  void add(std::uint64_t hash) { words_[place(hash)] |= bits(hash); }
  bool may_hold(std::uint64_t hash) const { return (~words_[place(hash)] & bits(hash)) == 0; }

 private:
  std::size_t place(std::uint64_t hash) const { return (hash >> 32) * words_.size() >> 32; }
  static std::uint32_t bits(std::uint64_t hash) {
    return 1u << (hash >> 17 & 31) | 1u << (hash >> 22 & 31) | 1u << (hash >> 27 & 31);
  }

  std::vector<std::uint32_t> words_;
};

}  // namespace

void mark_possible_repeats(Span<const Code> user, Span<const Code> item, Span<bool> marks,
                           const Workers& workers) {
  // First the rows that may have been seen before, and then all the rows of those pairs.
  const Offset rows = user.size;
  Filter seen(rows / 4);
  Offset suspects = 0;
  std::uint64_t hashes[kHashed];
  for (Offset begin = 0; begin < rows; begin += kHashed) {
    if (begin % kGrain == 0) workers.poll();
    const Offset count = std::min(kHashed, rows - begin);
    for (Offset at = 0; at < count; ++at) {
      hashes[at] = hash_of(user[begin + at], item[begin + at]);
      seen.prefetch(hashes[at]);
    }
    for (Offset at = 0; at < count; ++at) {
      suspects += marks[begin + at] = seen.may_hold(hashes[at]);
      seen.add(hashes[at]);
    }
  }
  // Swapping the codes gives a second hash, unrelated to the first.
  Filter again(suspects / 2);
  for (Offset row = 0; row < rows; ++row)
    if (marks[row]) again.add(hash_of(item[row], user[row]));
  workers.parallel_for(rows, kGrain, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row)
      marks[row] = again.may_hold(hash_of(item[row], user[row]));
  });
}

}  // namespace xdcf
