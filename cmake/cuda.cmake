# CUDA is built wherever nvcc is found, GPU or not. -DLOCKSTEP_CUDA=OFF leaves it out, and
# -DCMAKE_CUDA_ARCHITECTURES=90-real builds for one card only.

option(LOCKSTEP_CUDA "Build the cuda and cublas backends if nvcc is found" ON)
if(NOT LOCKSTEP_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc: building without the cuda and cublas backends")
  return()
endif()

# For a project that requires it, CMake 3.25 deprecates a library that CUDA 13 lacks, and so fails.
set(required_version ${CMAKE_MINIMUM_REQUIRED_VERSION})
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_version})
if(CUDAToolkit_VERSION VERSION_LESS 12)
  message(WARNING "CUDA ${CUDAToolkit_VERSION} lacks C++20: building without the cuda and cublas backends")
  return()
endif()

# Machine code for Ampere and Hopper, and Hopper's PTX for the driver to compile on newer cards.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPU architectures")
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # CMake knows this flag from 3.25.2 on.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
