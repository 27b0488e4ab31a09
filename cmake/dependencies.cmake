# Everything comes from system packages; nothing is downloaded here.

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2 REQUIRED)

# A small C library as the target `name`. The static archive is preferred, so that a program built
# on one machine starts on a compute node that lacks the package.
function(lockstep_find_c_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY NAMES lib${name}.a ${name} REQUIRED)
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

lockstep_find_c_library(pcre2-8 pcre2.h)
lockstep_find_c_library(xxhash xxhash.h)

if(LOCKSTEP_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()
