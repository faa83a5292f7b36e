cmake_minimum_required(VERSION 3.18)
project(gemm_plugin CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(finddb 0.1 REQUIRED)

add_executable(gemm_plugin release.cpp)
target_link_libraries(gemm_plugin PRIVATE finddb::finddb)

option(WITH_CUDA "Use NVIDIA's driver in place of HIP" OFF)
if(WITH_CUDA)
  find_library(GPU_LIBRARY libcuda.so.1 REQUIRED)
  target_compile_definitions(gemm_plugin PRIVATE WITH_CUDA)
else()
  find_library(GPU_LIBRARY amdhip64 HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES lib REQUIRED)
  find_path(HIP_HEADERS hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include
            REQUIRED)
  target_include_directories(gemm_plugin SYSTEM PRIVATE ${HIP_HEADERS})
endif()
target_link_libraries(gemm_plugin PRIVATE ${GPU_LIBRARY})
