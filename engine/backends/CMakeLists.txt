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
  set(avx2_flags -mavx2 -mfma -mf16c)
  lockstep_simd_layer(avx2 ${avx2_flags})
  lockstep_simd_layer(avxvnni ${avx2_flags} -mavxvnni)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512vnni -mprfchw)
  lockstep_simd_layer(avx512 ${avx512_flags})
  lockstep_simd_layer(amx ${avx512_flags})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  lockstep_simd_layer(neon -march=armv8.2-a+dotprod)
endif()

if(CMAKE_CUDA_COMPILER_LOADED)
  file(GLOB gpu_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/kernels/*.cu cublas/*.cpp cublas/*.cu)
  add_library(lockstep_gpu OBJECT ${gpu_sources})
  # The static runtime opens the driver when it is first needed, so the program starts without one.
  target_link_libraries(lockstep_gpu PRIVATE lockstep_options CUDA::cudart_static)
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  set_source_files_properties(cuda/device.cpp cublas/library.cpp PROPERTIES COMPILE_DEFINITIONS
    "LOCKSTEP_CUDA_ARCHITECTURES=\"${architectures}\";LOCKSTEP_CUDA_LIBRARY_DIR=\"${CUDAToolkit_LIBRARY_DIR}\"")
  target_sources(lockstep_backends PRIVATE $<TARGET_OBJECTS:lockstep_gpu>)
  target_link_libraries(lockstep_backends PUBLIC CUDA::cudart_static)
  set_source_files_properties(registry.cpp PROPERTIES COMPILE_DEFINITIONS "LOCKSTEP_CUDA;LOCKSTEP_CUBLAS")

  # wgmma is in machine code for Hopper alone, which a card chooses at run time.
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.3 AND architectures MATCHES "90|native|all")
    file(GLOB hopper_sources CONFIGURE_DEPENDS cuda/hopper/*.cu)
    add_library(lockstep_hopper OBJECT ${hopper_sources})
    set_target_properties(lockstep_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(lockstep_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
    target_link_libraries(lockstep_hopper PRIVATE lockstep_options CUDA::cudart_static)
    target_sources(lockstep_backends PRIVATE $<TARGET_OBJECTS:lockstep_hopper>)
    set_source_files_properties(cuda/backend.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_WGMMA)
  endif()
endif()
