# A project of its own, which needs only an installed Heddle.
cmake_minimum_required(VERSION 3.24)
project(own_backend LANGUAGES CXX)
find_package(heddle 0.1 REQUIRED COMPONENTS conformance)

add_library(toy toy.cpp)
target_link_libraries(toy PUBLIC heddle::runtime PRIVATE ${CMAKE_DL_LIBS})

add_executable(toy_conformance conformance.cpp)
target_link_libraries(toy_conformance PRIVATE toy heddle::conformance)
