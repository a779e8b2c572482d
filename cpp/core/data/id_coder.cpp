#include "core/data/id_coder.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "core/base/huge_pages.hpp"

namespace xdcf {
namespace {

// The slots of this many IDs are fetched from memory together.
constexpr Offset kBatch = 128;

constexpr std::size_t kShort = 16;
// Sixteen bytes from kMasks + 16 - n keep the first n bytes of a pair of words.
constexpr unsigned char kMasks[2 * kShort] = {255, 255, 255, 255, 255, 255, 255, 255,
                                              255, 255, 255, 255, 255, 255, 255, 255};

inline std::uint64_t word_at(const void* at) {
  std::uint64_t word;
  std::memcpy(&word, at, 8);
  return word;
}

inline std::uint64_t mix(std::uint64_t value) {
  const auto wide = static_cast<unsigned __int128>(value) * 0x9e3779b97f4a7c15u;
  return static_cast<std::uint64_t>(wide >> 64) ^ static_cast<std::uint64_t>(wide);
}

inline std::uint32_t tag_of(std::uint64_t hash, std::size_t size) {
  return static_cast<std::uint32_t>((hash >> 40) << 8 | std::min<std::size_t>(size, 255));
}

}  // namespace

inline IdCoder::Key IdCoder::key_of(std::string_view id, const char* readable_end) {
  const char* head = id.data();
  const std::size_t size = id.size() < kShort ? id.size() : kShort;
  char padded[kShort];
  if (__builtin_expect(readable_end - head < static_cast<Offset>(kShort), false)) {
    std::fill(std::copy_n(head, size, padded), padded + kShort, 0);
    head = padded;
  }
  const unsigned char* mask = kMasks + kShort - size;
  const std::uint64_t first = word_at(head) & word_at(mask);
  const std::uint64_t second = word_at(head + 8) & word_at(mask + 8);
  std::uint64_t hash = mix(mix(first) ^ second);
  // The last word may overlap the one before it.
  for (std::size_t at = kShort; at < id.size(); at += 8)
    hash = mix(hash ^ word_at(id.data() + std::min(at, id.size() - 8)));
  return {hash, {first, second}};
}

// The ID's slot, or the empty one where it belongs.
inline IdCoder::Slot& IdCoder::find(std::string_view id, Key key) {
  const std::uint32_t tag = tag_of(key.hash, id.size());
  for (std::size_t at = key.hash;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (slot.code < 0) return slot;
    if (slot.tag != tag) continue;
    const bool same = id.size() <= kShort
                          ? ((slot.words[0] ^ key.head[0]) | (slot.words[1] ^ key.head[1])) == 0
                          : id == std::string_view(text_.data() + slot.words[0], slot.words[1]);
    if (same) return slot;
  }
}

void IdCoder::fill(Slot& slot, Code code, Key key) const {
  const std::uint64_t start = starts_[code], size = starts_[code + 1] - start;
  const bool whole = size <= kShort;
  slot = {{whole ? key.head[0] : start, whole ? key.head[1] : size}, tag_of(key.hash, size), code};
}

void IdCoder::grow() {
  if (starts_.size() > INT32_MAX - kBatch) throw std::length_error("too many distinct IDs");
  slots_ = on_huge_pages<Slot>((slots_.size() < (1 << 17) ? 4 : 2) * slots_.size());
  const Offset count = static_cast<Offset>(starts_.size()) - 1;
  Key keys[kBatch];
  for (Offset begin = 0; begin < count; begin += kBatch) {
    const Offset size = std::min(kBatch, count - begin), *starts = starts_.data() + begin;
    fetch(starts, size, span_of(std::as_const(text_)), keys);
    for (Offset at = 0; at < size; ++at) {
      const std::string_view id(text_.data() + starts[at], starts[at + 1] - starts[at]);
      fill(find(id, keys[at]), static_cast<Code>(begin + at), keys[at]);
    }
  }
}

inline void IdCoder::fetch(const Offset* starts, Offset count, Span<const char> text,
                           Key* keys) const {
  const Slot* const slots = slots_.data();
  const std::size_t last = slots_.size() - 1;
  for (Offset at = 0; at < count; ++at) {
    const Key key =
        key_of(std::string_view(text.data + starts[at], starts[at + 1] - starts[at]), text.end());
    __builtin_prefetch(&slots[key.hash & last]);
    __builtin_prefetch(&slots[key.hash & last].code);  // a slot may span two cache lines
    keys[at] = key;
  }
}

void IdCoder::encode(Span<const Offset> all_starts, Span<const char> text, Span<Code> codes,
                     const Workers& workers) {
  Key keys[kBatch];
  Offset others[kBatch];
  for (Offset begin = 0; begin < codes.size; begin += kBatch) {
    if (begin % (kBatch << 11) == 0) workers.poll();
    // A collision is slow, so a table that fits the cache stays sparse.
    const std::size_t spread = slots_.size() < (1 << 18) ? 4 : 2;
    if (spread * starts_.size() > slots_.size()) grow();
    const Offset count = std::min(kBatch, codes.size - begin), *starts = all_starts.data + begin;
    fetch(starts, count, text, keys);

    // Most IDs are short, known, and in the first slot tried. They pass without a branch.
    const Slot* const slots = slots_.data();
    const std::size_t last = slots_.size() - 1;
    Offset other_count = 0;
    for (Offset at = 0; at < count; ++at) {
      const Slot& slot = slots[keys[at].hash & last];
      const std::uint64_t size = starts[at + 1] - starts[at];
      const std::uint64_t differs =
          (slot.words[0] ^ keys[at].head[0]) | (slot.words[1] ^ keys[at].head[1]) |
          (static_cast<std::uint8_t>(slot.tag) ^ size) | (size - 1) / kShort;
      codes[begin + at] = slot.code;
      others[other_count] = at;
      other_count += differs != 0;
    }
    for (const Offset at : Span<Offset>{others, other_count}) {
      const Slot& slot = slots[keys[at].hash & last];
      __builtin_prefetch(&slots[(keys[at].hash + 2) & last]);
      __builtin_prefetch(text_.data() + ((slot.tag & 255) > kShort ? slot.words[0] : 0));
    }
    for (const Offset at : Span<Offset>{others, other_count}) {
      const std::string_view id(text.data + starts[at], starts[at + 1] - starts[at]);
      Slot& slot = find(id, keys[at]);
      if (slot.code < 0) {
        text_ += id;
        starts_.push_back(static_cast<Offset>(text_.size()));
        fill(slot, static_cast<Code>(starts_.size() - 2), keys[at]);
      }
      codes[begin + at] = slot.code;
    }
  }
}

}  // namespace xdcf
