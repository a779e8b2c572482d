cmake_minimum_required(VERSION 3.18...4.1)
project(xdcf LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation would mix the instruction sets of the bindings and the core.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(cpp)
add_compile_options(-Wall -Wextra -Wno-psabi -fno-math-errno)

option(XDCF_SANITIZE "Stop at the first bad address or undefined behaviour" OFF)
set(bindings_optimisation -O1)
if(XDCF_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -O1 -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
  set(bindings_optimisation -O0)
endif()

set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  set(XDCF_ISAS baseline avx2 avx512 CACHE STRING "Instruction sets to build")
else()
  set(XDCF_ISAS baseline CACHE STRING "Instruction sets to build")
endif()

file(GLOB core_sources CONFIGURE_DEPENDS cpp/core/*/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/cpu.cpp$")

pybind11_add_module(cpu cpp/bindings/cpu.cpp)
target_compile_options(cpu PRIVATE -O0)
install(TARGETS cpu DESTINATION xdcf/_native)
# Some versions of scikit-build-core find only regular packages in an editable install.
file(TOUCH ${PROJECT_BINARY_DIR}/__init__.py)
install(FILES ${PROJECT_BINARY_DIR}/__init__.py DESTINATION xdcf/_native)

# The bindings are compiled once and linked with one build of the core for each instruction set.
# Separate modules keep wide instructions out of the builds that older processors load.
add_library(bindings OBJECT ${binding_sources})
target_link_libraries(bindings PRIVATE pybind11::module)
target_compile_options(bindings PRIVATE ${bindings_optimisation})
# Most of their time goes to pybind11's own code, so they are compiled as one file. One stays apart,
# since its namespace has a name that another's has too.
set_target_properties(bindings PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(cpp/bindings/psychometric.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(isa IN LISTS XDCF_ISAS)
  pybind11_add_module(${isa} $<TARGET_OBJECTS:bindings> ${core_sources})
  target_compile_options(${isa} PRIVATE ${flags_${isa}})
  set_target_properties(${isa} PROPERTIES OUTPUT_NAME kernels LIBRARY_OUTPUT_DIRECTORY ${isa})
  # As one file it compiles sooner, but is inlined in another way, so only the sanitised core is.
  set_target_properties(${isa} PROPERTIES UNITY_BUILD ${XDCF_SANITIZE} UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${isa} PRIVATE Threads::Threads)
  install(TARGETS ${isa} DESTINATION xdcf/_native/${isa})
  install(FILES ${PROJECT_BINARY_DIR}/__init__.py DESTINATION xdcf/_native/${isa})
endforeach()
