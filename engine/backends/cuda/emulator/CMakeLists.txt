# `ci/nightly emulated` builds the `cuda` backend on this, with -DLOCKSTEP_CUDA=OFF. Other builds
# only test it. It switches stacks in x86-64's way, which the sanitizers cannot follow.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" OR CMAKE_CXX_FLAGS MATCHES "-fsanitize"
   OR NOT (LOCKSTEP_TESTS OR LOCKSTEP_EMULATE_CUDA))
  return()
endif()

lockstep_library(emulator)
target_include_directories(lockstep_emulator BEFORE PUBLIC include)
if(NOT LOCKSTEP_EMULATE_CUDA)
  return()
elseif(CMAKE_CUDA_COMPILER_LOADED)
  message(FATAL_ERROR "LOCKSTEP_EMULATE_CUDA needs -DLOCKSTEP_CUDA=OFF")
endif()

set(backend ${PROJECT_SOURCE_DIR}/engine/backends)
file(GLOB sources CONFIGURE_DEPENDS ${backend}/cuda/*.cpp ${backend}/cuda/kernels/*.cu)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
add_library(lockstep_emulated OBJECT ${sources})
target_include_directories(lockstep_emulated BEFORE PRIVATE include)
target_link_libraries(lockstep_emulated PRIVATE lockstep_options)
target_compile_definitions(lockstep_emulated PRIVATE "LOCKSTEP_CUDA_ARCHITECTURES=\"none\"")
# nvcc judges these sources' warnings. A GPU faults on a misaligned access, so this traps too.
target_compile_options(lockstep_emulated PRIVATE -w -O1 -mfma -fno-strict-aliasing
  -include ${CMAKE_CURRENT_SOURCE_DIR}/dialect.h -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_sources(lockstep_backends PRIVATE $<TARGET_OBJECTS:lockstep_emulated>)
target_link_libraries(lockstep_backends PRIVATE lockstep_emulator)
set_source_files_properties(${backend}/registry.cpp TARGET_DIRECTORY lockstep_backends
  PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_CUDA)
