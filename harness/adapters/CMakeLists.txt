# `lockstep adapter` compiles these on the user's machine, against their llama.cpp.
install(DIRECTORY llama.cpp DESTINATION ${lockstep_data_folder}/harness/adapters COMPONENT program)
foreach(header base/portable.h math/random.h math/row_digest.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${PROJECT_SOURCE_DIR}/engine/${header}
    DESTINATION ${lockstep_data_folder}/engine/${folder} COMPONENT program)
endforeach()
