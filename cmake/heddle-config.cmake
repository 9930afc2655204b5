include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(nlohmann_json)
# Only the remote driver, heddle::io and the layers after it link these.
find_package(CURL QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto SSL)

include("${CMAKE_CURRENT_LIST_DIR}/heddle-targets.cmake")

if("conformance" IN_LIST heddle_FIND_COMPONENTS)
  find_dependency(GTest)
  include("${CMAKE_CURRENT_LIST_DIR}/heddle-conformance.cmake" OPTIONAL)
  if(NOT TARGET heddle::conformance)
    set(heddle_FOUND FALSE)
    set(heddle_NOT_FOUND_MESSAGE "conformance is installed only with -DHEDDLE_BUILD_TESTS=ON")
  endif()
endif()
