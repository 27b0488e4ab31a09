# lockstep_seal(NAME LIBRARY)
#
# Makes the static library NAME from LIBRARY and every archive that it links, as one object whose
# only global symbols are those of the namespace lockstep::engine.
#
# A linker keeps one copy of each inline function. With ordinary archives it could keep the copy of
# std::max<float> that a user's program compiled with -ffast-math, and run our kernels on that.
# Sealing also keeps our fmt, PCRE2 and CUDA runtime apart from the program's own.
function(lockstep_seal name library)
  set(pending ${library})
  set(seen)
  set(archives)
  set(shared_libraries)
  while(pending)
    list(POP_FRONT pending target)
    if(NOT TARGET ${target} OR target IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${target})
    get_property(type TARGET ${target} PROPERTY TYPE)
    get_property(links TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    list(TRANSFORM links REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1")
    list(APPEND pending ${links})
    if(type STREQUAL "STATIC_LIBRARY")
      list(APPEND archives $<TARGET_FILE:${target}>)
    elseif(NOT type STREQUAL "INTERFACE_LIBRARY")
      get_property(file TARGET ${target} PROPERTY LOCATION)
      if(file MATCHES "\\.a$")
        list(APPEND archives ${file})
      else()
        list(APPEND shared_libraries ${file})
      endif()
    endif()
  endwhile()

  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/hide_symbols.cmake)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -Wl,--force-group-allocation -o ${object}.open
      -Wl,--whole-archive $<TARGET_FILE:${library}> -Wl,--no-whole-archive
      -Wl,--start-group ${archives} -Wl,--end-group
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
      -DINPUT=${object}.open -DOUTPUT=${object} -P ${script}
    DEPENDS ${archives} ${script}
    COMMENT "Sealing ${library}"
    VERBATIM)
  add_library(${name} STATIC ${object})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} INTERFACE ${shared_libraries} pthread rt ${CMAKE_DL_LIBS})
endfunction()
