find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(HEDDLE_XXHASH_INCLUDE xxhash.h REQUIRED)
