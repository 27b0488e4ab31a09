# A project of its own, built against an installed Lockstep:
#   cmake -S engine/api/examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(lockstep_examples LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)

foreach(example logits serve)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE lockstep::engine)
endforeach()
