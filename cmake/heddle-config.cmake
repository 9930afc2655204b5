include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(nlohmann_json)
# Only heddle::io and the layers after it link these.
find_package(CURL QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto)

include("${CMAKE_CURRENT_LIST_DIR}/heddle-targets.cmake")
