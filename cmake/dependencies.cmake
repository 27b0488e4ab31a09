# Everything comes from system packages; nothing is downloaded here.

set(missing_libraries)
set(missing_packages)

macro(lockstep_lacks library debian_package)
  list(APPEND missing_libraries "${library}")
  list(APPEND missing_packages ${debian_package})
endmacro()

macro(lockstep_find_package name version debian_package)
  find_package(${name} ${version} QUIET)
  if(NOT ${name}_FOUND)
    lockstep_lacks("${name} ${version} or later" ${debian_package})
  endif()
endmacro()

# A small C library as the target `name`. The static archive is preferred, so that a program built
# on one machine starts on a compute node that lacks the package.
macro(lockstep_find_c_library name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES lib${name}.a ${name})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(${name} UNKNOWN IMPORTED)
    set_target_properties(${name} PROPERTIES
      IMPORTED_LOCATION ${${name}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
  else()
    lockstep_lacks(${name} ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
lockstep_find_package(fmt 9 libfmt-dev)
lockstep_find_package(nlohmann_json 3.11 nlohmann-json3-dev)
lockstep_find_package(CLI11 2 libcli11-dev)
lockstep_find_c_library(pcre2-8 pcre2.h libpcre2-dev)
lockstep_find_c_library(utf8proc utf8proc.h libutf8proc-dev)
lockstep_find_c_library(xxhash xxhash.h libxxhash-dev)
if(LOCKSTEP_TESTS)
  lockstep_find_package(GTest 1.11 "libgtest-dev libgmock-dev")
  enable_testing()
endif()

if(missing_libraries)
  list(JOIN missing_libraries ", " libraries)
  list(JOIN missing_packages " " packages)
  message(FATAL_ERROR
    " Building Lockstep needs these libraries and their headers: ${libraries}.\n"
    " On Debian or Ubuntu: apt install ${packages}\n"
    " If they are in a prefix of your own, name it in CMAKE_PREFIX_PATH.")
endif()

# fmt is compiled in, for the same reason as the C libraries.
if(fmt_VERSION VERSION_LESS 10)
  add_library(lockstep_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt9.cpp)
  target_compile_definitions(lockstep_fmt PUBLIC
    $<TARGET_PROPERTY:fmt::fmt,INTERFACE_COMPILE_DEFINITIONS>)
  target_include_directories(lockstep_fmt SYSTEM PUBLIC
    $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(lockstep_fmt ALIAS fmt::fmt-header-only)
endif()
