include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
file(GLOB_RECURSE templates CONFIGURE_DEPENDS *.in)
lockstep_embed(${templates})

lockstep_library(harness FOLDERS support setup measure records run run/cases run/results run/golden trace outside scenarios explain/probe explain explain/reproducer audit history
  LINKS lockstep_engine lockstep_oracle lockstep_embedded nlohmann_json::nlohmann_json)

# How a program finds its data: once installed by a relative path, and until then by a note in the
# build folder.
file(RELATIVE_PATH data_from_program
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/lockstep)
set_source_files_properties(support/home.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_VERSION=\"${lockstep_version}\";LOCKSTEP_INSTALLED_HOME=\"${data_from_program}\"")
foreach(folder . tests)
  file(WRITE ${PROJECT_BINARY_DIR}/${folder}/lockstep-checkout.txt ${PROJECT_SOURCE_DIR})
endforeach()

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(lockstep ${cli_sources})
target_link_libraries(lockstep PRIVATE lockstep_harness CLI11::CLI11)
# Nothing here is hot, and the parser's templates are slow to optimise.
target_compile_options(lockstep PRIVATE -O1)
