lockstep_library(harness FOLDERS support setup measure records cases results golden run trace probe explain history
  LINKS lockstep_engine lockstep_oracle nlohmann_json::nlohmann_json)
set_source_files_properties(support/home.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_VERSION=\"${PROJECT_VERSION}\";LOCKSTEP_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp cli/commands/*.cpp)
add_executable(lockstep ${cli_sources})
target_link_libraries(lockstep PRIVATE lockstep_harness CLI11::CLI11)
# Nothing here is hot, and the parser's templates are slow to optimise.
target_compile_options(lockstep PRIVATE -O1)
