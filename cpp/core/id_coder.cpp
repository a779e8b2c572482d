#include "core/id_coder.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "core/huge_pages.hpp"

namespace xdcf {
namespace {

// The slots of this many IDs are fetched from memory together.
constexpr Offset kBatch = 64;

// Up to eight bytes as one word, filled with zeros.
inline std::uint64_t word_at(const char* at, std::size_t size, const char* readable_end) {
  std::uint64_t word = 0;
  if (size == 0) return 0;
  if (readable_end - at < 8) {
    std::memcpy(&word, at, std::min<std::size_t>(size, 8));
    return word;
  }
  std::memcpy(&word, at, 8);
  return word & (~std::uint64_t{0} >> (64 - 8 * std::min<std::size_t>(size, 8)));
}

// For more than eight bytes. The last word may overlap the one before it.
inline bool same_long(std::string_view id, const char* other) {
  const std::size_t last = id.size() - 8;
  for (std::size_t at = 0; at < last; at += 8)
    if (std::memcmp(id.data() + at, other + at, 8) != 0) return false;
  return std::memcmp(id.data() + last, other + last, 8) == 0;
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
  const std::uint64_t head = word_at(id.data(), id.size(), readable_end);
  std::uint64_t hash = mix(head) + id.size();
  for (std::size_t at = 8; at < id.size(); at += 8)
    hash = mix(hash ^ word_at(id.data() + at, id.size() - at, readable_end));
  return {mix(hash), head};
}

// The ID's slot, or the empty one where it belongs.
inline IdCoder::Slot& IdCoder::find(std::string_view id, Key key) {
  const std::uint32_t tag = tag_of(key.hash, id.size());
  for (std::size_t at = key.hash;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (slot.code < 0) return slot;
    if (slot.tag != tag) continue;
    if (id.size() <= 8) {
      if (slot.word == key.head) return slot;
      continue;
    }
    if (id.size() >= 255 && starts_[slot.code + 1] - slot.word != id.size()) continue;
    if (same_long(id, text_.data() + slot.word)) return slot;
  }
}

void IdCoder::fill(Slot& slot, Code code, Key key) const {
  const Offset size = starts_[code + 1] - starts_[code];
  slot = {size <= 8 ? key.head : starts_[code], tag_of(key.hash, size), code};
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
      __builtin_prefetch(&slots_[keys[row - begin].hash & (slots_.size() - 1)]);
    }
    if (starts[end] - starts[begin] > 8 * (end - begin)) {
      for (Offset row = begin; row < end; ++row) {
        const Slot& slot = slots_[keys[row - begin].hash & (slots_.size() - 1)];
        __builtin_prefetch(text_.data() + ((slot.tag & 255) > 8 ? slot.word : 0));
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
