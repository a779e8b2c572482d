#include "core/id_coder.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "core/huge_pages.hpp"

namespace xdcf {
namespace {

// The slots of this many IDs are fetched from memory together.
constexpr Offset kBatch = 64;

constexpr std::size_t kShort = 16;
// Sixteen bytes from kMasks + 16 - n keep the first n bytes of a pair of words.
constexpr unsigned char kMasks[2 * kShort] = {255, 255, 255, 255, 255, 255, 255, 255,
                                              255, 255, 255, 255, 255, 255, 255, 255};

inline std::uint64_t mix(std::uint64_t value) {
  const auto wide = static_cast<unsigned __int128>(value) * 0x9e3779b97f4a7c15u;
  return static_cast<std::uint64_t>(wide >> 64) ^ static_cast<std::uint64_t>(wide);
}

inline std::uint32_t tag_of(std::uint64_t hash, std::size_t size) {
  return static_cast<std::uint32_t>((hash >> 40) << 8 | std::min<std::size_t>(size, 255));
}

}  // namespace

inline IdCoder::Key IdCoder::key_of(std::string_view id, const char* readable_end) {
  Key key{};
  const std::size_t size = std::min(id.size(), kShort);
  if (readable_end - id.data() >= static_cast<Offset>(kShort)) {
    std::uint64_t masks[2];
    std::memcpy(masks, kMasks + kShort - size, kShort);
    std::memcpy(key.head, id.data(), kShort);
    key.head[0] &= masks[0];
    key.head[1] &= masks[1];
  } else if (size > 0) {
    std::memcpy(key.head, id.data(), size);
  }
  key.hash = mix(mix(key.head[0]) + id.size() + mix(~key.head[1]) * 3);
  for (std::size_t at = kShort; at < id.size(); at += 8) {
    std::uint64_t word;  // the last may overlap the one before it
    std::memcpy(&word, id.data() + std::min(at, id.size() - 8), 8);
    key.hash = mix(key.hash ^ word);
  }
  return key;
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
  slots_ = on_huge_pages<Slot>(2 * slots_.size());
  for (std::size_t code = 0; code + 1 < starts_.size(); ++code) {
    const std::string_view id(text_.data() + starts_[code], starts_[code + 1] - starts_[code]);
    const Key key = key_of(id, text_.data() + text_.size());
    fill(find(id, key), static_cast<Code>(code), key);
  }
}

void IdCoder::encode(Span<const Offset> starts, Span<const char> text, Span<Code> codes,
                     const Workers& workers) {
  const auto id_at = [&](Offset row) {
    return std::string_view(text.data + starts[row], starts[row + 1] - starts[row]);
  };
  Key keys[kBatch];
  for (Offset begin = 0; begin < codes.size; begin += kBatch) {
    if (begin % (kBatch << 12) == 0) workers.poll();
    // A collision costs a mispredicted branch, so a table that fits the cache stays sparse.
    const std::size_t spread = slots_.size() < (1 << 18) ? 4 : 2;
    if (spread * starts_.size() > slots_.size()) grow();
    const Offset end = std::min(begin + kBatch, codes.size);
    for (Offset row = begin; row < end; ++row) {
      keys[row - begin] = key_of(id_at(row), text.end());
      const Slot& slot = slots_[keys[row - begin].hash & (slots_.size() - 1)];
      __builtin_prefetch(&slot);
      __builtin_prefetch(&slot.code);  // a slot may span two cache lines
    }
    if (starts[end] - starts[begin] > static_cast<Offset>(kShort) * (end - begin)) {
      for (Offset row = begin; row < end; ++row) {
        const Slot& slot = slots_[keys[row - begin].hash & (slots_.size() - 1)];
        __builtin_prefetch(text_.data() + ((slot.tag & 255) > kShort ? slot.words[0] : 0));
      }
    }
    for (Offset row = begin; row < end; ++row) {
      Slot& slot = find(id_at(row), keys[row - begin]);
      if (slot.code < 0) {
        text_ += id_at(row);
        starts_.push_back(static_cast<Offset>(text_.size()));
        fill(slot, static_cast<Code>(starts_.size() - 2), keys[row - begin]);
      }
      codes[row] = slot.code;
    }
  }
}

}  // namespace xdcf
