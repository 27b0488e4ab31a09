# lockstep_embed(FILE...)
#
# Builds the library `lockstep_embedded`, whose embedded_file("NAME") gives the text of NAME.in.
function(lockstep_embed)
  set(branches)
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME_WLE)
    file(READ ${file} text)
    string(APPEND branches
      "  if (name == \"${name}\") {\n    return R\"embedded(${text})embedded\";\n  }\n")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.cpp.in embedded.cpp @ONLY)
  add_library(lockstep_embedded STATIC ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
  target_link_libraries(lockstep_embedded PRIVATE lockstep_options)
endfunction()
