include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/layers.cmake)
file(GLOB_RECURSE templates CONFIGURE_DEPENDS *.in)
lockstep_embed(${templates})

# One library for each layer, from the lowest up. docs/architecture.md says what each is for.
lockstep_layer(support LINKS lockstep_engine lockstep_embedded nlohmann_json::nlohmann_json)
lockstep_layer(setup)
lockstep_layer(trace)
lockstep_layer(ops)
lockstep_layer(engines LINKS lockstep_oracle)
lockstep_layer(check)
lockstep_layer(run)
lockstep_layer(explain)
lockstep_layer(history)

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
target_link_libraries(lockstep PRIVATE lockstep_history CLI11::CLI11)
# Nothing here is hot, and the parser's templates are slow to optimise.
target_compile_options(lockstep PRIVATE -O1)
