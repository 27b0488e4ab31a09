# Read by find_package(lockstep). The target lockstep::engine needs no other package.
include("${CMAKE_CURRENT_LIST_DIR}/lockstep-targets.cmake")
