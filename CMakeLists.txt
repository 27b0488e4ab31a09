cmake_minimum_required(VERSION 3.25)

# The version is written in pyproject.toml alone. CMake's own has no suffix such as "rc1".
file(STRINGS pyproject.toml lockstep_version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX REPLACE "^version = \"([^\"]+)\".*" "\\1" lockstep_version "${lockstep_version}")
string(REGEX MATCH "^[0-9]+(\\.[0-9]+)*" release "${lockstep_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(lockstep VERSION ${release} LANGUAGES CXX)

option(LOCKSTEP_TESTS "Build the unit tests" OFF)
option(LOCKSTEP_FUZZ "Build the fuzzer of the parsers, which needs clang" OFF)
option(LOCKSTEP_EMULATE_CUDA "Run the cuda backend's kernels on the host, to test them" OFF)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(GNUInstallDirs)
set(lockstep_data_folder ${CMAKE_INSTALL_DATADIR}/lockstep)

include(cmake/source_paths.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)
include(cmake/seal.cmake)

add_subdirectory(engine)
add_subdirectory(reference)
add_subdirectory(harness)
add_subdirectory(harness/adapters)
add_subdirectory(engine/backends/cuda/emulator)
add_subdirectory(ci/fuzz)
include(cmake/install.cmake)

if(LOCKSTEP_TESTS)
  # For the compiler's warnings and the linters. The tests of packaging build and run them.
  add_library(examples OBJECT EXCLUDE_FROM_ALL
    engine/api/examples/logits.cpp engine/api/examples/serve.cpp)
  target_link_libraries(examples PRIVATE lockstep_options lockstep_sealed)
  add_dependencies(unit_tests examples)
endif()
