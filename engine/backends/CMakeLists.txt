lockstep_library(backends FOLDERS . cpu cpu/kernels blas LINKS lockstep_runtime ${CMAKE_DL_LIBS})

# Each SIMD layer is compiled for its own instruction set, and reached only through a table of data.
function(lockstep_simd_layer isa)
  add_library(lockstep_${isa} OBJECT cpu/simd/${isa}.cpp)
  target_link_libraries(lockstep_${isa} PRIVATE lockstep_options)
  # GCC 12's own intrinsics start from deliberately undefined vectors (bug 105593).
  target_compile_options(lockstep_${isa} PRIVATE ${ARGN} -O3 -fopenmp-simd
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_sources(lockstep_backends PRIVATE $<TARGET_OBJECTS:lockstep_${isa}>)
  if(LOCKSTEP_TESTS)
    add_test(NAME ${isa}_shares_no_code COMMAND
      ${PROJECT_SOURCE_DIR}/scripts/check-isa-object ${CMAKE_NM} $<TARGET_OBJECTS:lockstep_${isa}>)
  endif()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  lockstep_simd_layer(avx2 -mavx2 -mfma -mf16c)
  lockstep_simd_layer(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
endif()
