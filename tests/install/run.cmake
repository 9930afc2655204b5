# Installs the build in BUILD, then builds and runs the project beside this file against it.
set(scratch "${BUILD}/tests/install")
file(REMOVE_RECURSE "${scratch}")

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${scratch}/prefix")
run("${scratch}/prefix/bin/heddle" --version)
run("${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_LIST_DIR}" -B "${scratch}/user" -G "${GENERATOR}"
    "-DCMAKE_PREFIX_PATH=${scratch}/prefix" "-DCMAKE_CXX_COMPILER=${COMPILER}")
run("${CMAKE_COMMAND}" --build "${scratch}/user")
run("${scratch}/user/saxpy")
run("${scratch}/user/everything")
file(REMOVE_RECURSE "${scratch}")
