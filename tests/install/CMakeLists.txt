# A user's project, which `run.cmake` builds against an installed Heddle.
cmake_minimum_required(VERSION 3.24)
project(user LANGUAGES CXX)
find_package(heddle 0.1 REQUIRED)

add_executable(saxpy ../../examples/saxpy.cpp)
target_link_libraries(saxpy PRIVATE heddle::kernel)

add_executable(everything everything.cpp)
target_link_libraries(everything PRIVATE heddle::heddle)
