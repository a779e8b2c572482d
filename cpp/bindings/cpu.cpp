// Asks the processor what it can run, before any build of the core is loaded.
#include <pybind11/pybind11.h>

#include <cstdint>

namespace {

#if defined(__x86_64__)
// __builtin_cpu_supports would need the compiler's runtime library, which clang does not link on
// Windows. The bits are those of Intel's Software Developer's Manual, under CPUID and XGETBV.
constexpr std::uint32_t kFma = 1u << 12, kXgetbv = 1u << 27, kAvx = 1u << 28;  // leaf 1, ECX
constexpr std::uint32_t kAvx2 = 1u << 5;                                       // leaf 7, EBX
constexpr std::uint32_t kAvx512 = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;   // F, DQ, BW, VL
constexpr std::uint32_t kAvxRegisters = 0x06, kAvx512Registers = 0xE6;         // XCR0

struct Leaf {
  std::uint32_t eax, ebx, ecx, edx;
};

Leaf cpuid(std::uint32_t number) {
  Leaf leaf;
  __asm__ volatile("cpuid"
                   : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx)
                   : "a"(number), "c"(0));
  return leaf;
}

// The registers that the operating system saves when it switches threads.
std::uint32_t saved_registers() {
  std::uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool has_all(std::uint32_t bits, std::uint32_t wanted) { return (bits & wanted) == wanted; }
#endif

pybind11::list instruction_sets() {
  pybind11::list names;
  names.append("baseline");
#if defined(__x86_64__)
  if (cpuid(0).eax < 7 || !has_all(cpuid(1).ecx, kFma | kXgetbv | kAvx)) return names;
  const std::uint32_t features = cpuid(7).ebx, registers = saved_registers();
  if (!has_all(features, kAvx2) || !has_all(registers, kAvxRegisters)) return names;
  names.append("avx2");
  if (has_all(features, kAvx512) && has_all(registers, kAvx512Registers)) names.append("avx512");
#endif
  return names;
}

}  // namespace

PYBIND11_MODULE(cpu, module) { module.def("instruction_sets", instruction_sets); }
