# lockstep_layer(NAME [LINKS target...])
#
# Builds the folder NAME and its subfolders as a library on top of the layers before it. A file that
# includes a header of a later layer fails the build. This file is also the script that checks that.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE files ${folder}/*.h ${folder}/*.cpp)
  foreach(file ${files})
    file(STRINGS ${file} includes REGEX "^#include \"harness/")
    list(FILTER includes EXCLUDE REGEX "\"harness/(${allowed})/")
    if(includes)
      message(SEND_ERROR "${file} includes a layer above its own: ${includes}")
    endif()
  endforeach()
  return()
endif()

function(lockstep_layer name)
  cmake_parse_arguments(arg "" "" "LINKS" ${ARGN})
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/${name})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.cpp)
  list(TRANSFORM files REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
  list(REMOVE_DUPLICATES folders)
  list(TRANSFORM lockstep_layers PREPEND lockstep_ OUTPUT_VARIABLE below)
  lockstep_library(${name} FOLDERS ${folders} LINKS ${below} ${arg_LINKS})

  list(PREPEND lockstep_layers ${name})
  set(lockstep_layers ${lockstep_layers} PARENT_SCOPE)
  list(JOIN lockstep_layers "|" allowed)
  add_custom_command(OUTPUT ${name}.checked
    COMMAND ${CMAKE_COMMAND} -Dfolder=${folder} -Dallowed=${allowed}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMAND ${CMAKE_COMMAND} -E touch ${name}.checked
    DEPENDS ${files} COMMENT "Checking the includes of harness/${name}" VERBATIM)
  add_custom_target(check_${name}_layer DEPENDS ${name}.checked)
  add_dependencies(lockstep_${name} check_${name}_layer)
endfunction()
