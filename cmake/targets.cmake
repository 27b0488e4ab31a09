# The compiler flags that the numerics depend on, and how a folder becomes a library and its tests.

add_library(lockstep_options INTERFACE)
target_include_directories(lockstep_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_options INTERFACE lockstep_fmt Threads::Threads)
# Without -ffp-contract=off the compiler fuses a multiply and an add wherever it likes.
set(lockstep_cxx_flags -ffp-contract=off -fno-fast-math -fno-math-errno -fno-trapping-math
    -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND lockstep_cxx_flags -Wno-restrict)  # False alarms inside std::string (GCC bug 105329).
endif()
# Under nvcc, fmt 9 drops constexpr from functions that need it, and cannot check format strings.
set(lockstep_cuda_flags -DFMT_USE_CONSTEXPR=1 -DFMT_CONSTEVAL= --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
    -Xcompiler=-ffp-contract=off --extended-lambda)
if(LOCKSTEP_WERROR)
  list(APPEND lockstep_cxx_flags -Werror)
  list(APPEND lockstep_cuda_flags --Werror=all-warnings)
endif()
target_compile_options(lockstep_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${lockstep_cxx_flags}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${lockstep_cuda_flags}>")

# lockstep_library(NAME [FOLDERS dir...] [LINKS target...])
#
# Builds the .cpp files of FOLDERS (default: the current one) as `lockstep_NAME`. Files named
# *_test.cpp become the program `tests/NAME_test` instead.
function(lockstep_library name)
  cmake_parse_arguments(arg "" "" "FOLDERS;LINKS" ${ARGN})
  if(NOT arg_FOLDERS)
    set(arg_FOLDERS .)
  endif()
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(tests ${sources})
  list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
  list(FILTER tests INCLUDE REGEX "_test\\.cpp$")

  add_library(lockstep_${name} STATIC ${sources})
  target_link_libraries(lockstep_${name} PUBLIC lockstep_options ${arg_LINKS})

  if(LOCKSTEP_TESTS AND tests)
    add_executable(${name}_test EXCLUDE_FROM_ALL ${tests})
    set_target_properties(${name}_test PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_compile_options(${name}_test PRIVATE -O1)
    target_link_libraries(${name}_test PRIVATE lockstep_${name} GTest::gmock GTest::gtest_main)
    add_dependencies(unit_tests ${name}_test)
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  endif()
endfunction()

add_custom_target(unit_tests)
