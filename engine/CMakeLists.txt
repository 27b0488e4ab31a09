# From the bottom up: each library uses only those above it in this list.
lockstep_library(base FOLDERS base math LINKS xxhash)
lockstep_library(tensor FOLDERS tensor LINKS lockstep_base)
add_subdirectory(formats)
add_subdirectory(text)
lockstep_library(graph FOLDERS ops graph LINKS lockstep_tensor)
lockstep_library(runtime FOLDERS runtime runtime/planning LINKS lockstep_graph)
add_subdirectory(backends)
lockstep_library(engine FOLDERS models inference training
  LINKS lockstep_backends lockstep_formats lockstep_text)
add_subdirectory(api)
