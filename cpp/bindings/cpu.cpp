// Asks the processor what it can run, before any build of the core is loaded.
#include <pybind11/pybind11.h>

PYBIND11_MODULE(cpu, module) {
  module.def("instruction_sets", [] {
    pybind11::list names;
    names.append("baseline");
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
    names.append("avx2");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      names.append("avx512");
    }
#endif
    return names;
  });
}
