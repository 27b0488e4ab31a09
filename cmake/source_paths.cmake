# Uses ccache if there is one, and keeps the source folder's path out of __FILE__ either way.

set(base_folder "")
find_program(CCACHE_PROGRAM ccache)
cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${PROJECT_BINARY_DIR} NORMALIZE builds_in_checkout)
if(CCACHE_PROGRAM AND builds_in_checkout)
  # ccache gives the compiler relative paths, which also lets it serve every checkout.
  set(base_folder ${PROJECT_SOURCE_DIR})
else()
  set(prefix_map -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=>${prefix_map}")
endif()

if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${base_folder} ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
