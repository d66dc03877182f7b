# setup.py drives this file. Neither module links to libtorch, so one build serves every torch.
cmake_minimum_required(VERSION 3.25)
project(dgl_textssl LANGUAGES CXX)

option(TEXTSSL_CPU "Build dgl_textssl.ops._cpu" ON)
option(TEXTSSL_CUDA "Build dgl_textssl.ops._cuda" OFF)
option(TEXTSSL_OPENMP "Share torch's OpenMP threads" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # it would merge code built for different instruction sets
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang") # & and | on bools avoid branches on purpose
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-unknown-warning-option;-Wno-bitwise-instead-of-logical>")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

if(TEXTSSL_CPU)
  file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/text/*.cpp)
  list(FILTER cpu_sources EXCLUDE REGEX "lanes\\.cpp$")
  pybind11_add_module(_cpu ${cpu_sources})

  # Compiles the vectorised loops for one instruction set. dispatch.cpp chooses among them at run time.
  function(add_lanes name)
    add_library(lanes_${name} OBJECT csrc/cpu/dense_lanes.cpp csrc/cpu/lanes.cpp csrc/cpu/topk_lanes.cpp)
    target_compile_definitions(lanes_${name} PRIVATE
      TEXTSSL_LANES=lanes_${name} TEXTSSL_TOPK_LANES=topk_${name} TEXTSSL_DENSE_LANES=dense_${name})
    target_compile_options(lanes_${name} PRIVATE -fno-math-errno -fno-trapping-math ${ARGN})
    target_link_libraries(_cpu PRIVATE lanes_${name})
  endfunction()

  set_source_files_properties(csrc/cpu/elementwise.cpp csrc/cpu/messages.cpp csrc/cpu/readout.cpp csrc/cpu/scores.cpp
    csrc/cpu/serving.cpp PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")

  add_lanes(portable)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__x86_64__ "" TEXTSSL_X86)
  if(TEXTSSL_X86)
    add_lanes(avx2 -mavx2 -mfma)
    add_lanes(avx512 -mavx2 -mfma -mavx512f -mavx512dq)
    target_compile_definitions(_cpu PRIVATE TEXTSSL_X86)
  endif()

  # torch's Linux wheels bring GCC's OpenMP runtime. Any other would be a second one in the process.
  find_package(Threads REQUIRED)
  target_link_libraries(_cpu PRIVATE Threads::Threads)
  if(TEXTSSL_OPENMP AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    find_package(OpenMP COMPONENTS CXX)
    if(OpenMP_CXX_FOUND)
      target_link_libraries(_cpu PRIVATE OpenMP::OpenMP_CXX)
    endif()
  endif()
endif()

if(TEXTSSL_CUDA)
  # Named architectures, never "native": the machine that builds need not have a GPU.
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES "80-real;90")
  endif()
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu csrc/cuda/*.cpp)
  pybind11_add_module(_cuda ${cuda_sources})
  # A private, static CUDA runtime, so that torch's version of it does not matter.
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  target_link_options(_cuda PRIVATE "LINKER:--exclude-libs,ALL")
  # forward.cu says why multiplies and adds stay apart.
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>")
endif()
