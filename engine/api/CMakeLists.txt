lockstep_library(api LINKS lockstep_engine)

lockstep_seal(lockstep_sealed lockstep_api)
set_target_properties(lockstep_sealed PROPERTIES EXPORT_NAME engine OUTPUT_NAME lockstep-engine)
target_compile_features(lockstep_sealed INTERFACE cxx_std_17)
target_include_directories(lockstep_sealed INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
