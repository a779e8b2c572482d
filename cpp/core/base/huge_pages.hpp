// Tables that are read at random spend their time on page walks, unless their pages are huge.
#pragma once

#include <cstdint>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace xdcf {

template <class T>
std::vector<T> on_huge_pages(std::size_t size) {
  std::vector<T> table;
  table.reserve(size);
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t page = 2 << 20;
  const auto begin = reinterpret_cast<std::uintptr_t>(table.data());
  const auto first = (begin + page - 1) / page * page, end = begin + size * sizeof(T);
  if (first + page <= end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
  table.resize(size);
  return table;
}

}  // namespace xdcf
