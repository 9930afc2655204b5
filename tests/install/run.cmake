# Installs the build in BUILD, then builds and runs two projects against it: the one beside this
# file, and the example of a user's own back end.
set(scratch "${BUILD}/tests/install")
file(REMOVE_RECURSE "${scratch}")

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(build_project source folder)
  run("${CMAKE_COMMAND}" -S "${source}" -B "${scratch}/${folder}" -G "${GENERATOR}"
      "-DCMAKE_PREFIX_PATH=${scratch}/prefix" "-DCMAKE_CXX_COMPILER=${COMPILER}")
  run("${CMAKE_COMMAND}" --build "${scratch}/${folder}")
endfunction()

run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${scratch}/prefix")
run("${scratch}/prefix/bin/heddle" --version)
build_project("${CMAKE_CURRENT_LIST_DIR}" user)
run("${scratch}/user/saxpy")
run("${scratch}/user/everything")
if(CONFORMANCE)
  build_project("${CMAKE_CURRENT_LIST_DIR}/../../examples/own_backend" own_backend)
  run("${scratch}/own_backend/toy_conformance" --gtest_brief=1)
endif()
file(REMOVE_RECURSE "${scratch}")
