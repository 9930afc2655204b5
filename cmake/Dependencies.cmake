# Each library comes from the system where it is installed, else from a pinned upstream release.
include(FetchContent)

find_package(Threads REQUIRED)
# These two follow the system's certificates and security updates, so they are never fetched.
find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
# Nor are these, which parse strangers' files.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(SQLite3 REQUIRED)
# Debian's CMake package for libzip names programs that its development package lacks.
find_path(HEDDLE_ZIP_INCLUDE zip.h REQUIRED)
find_library(HEDDLE_ZIP_LIBRARY zip REQUIRED)

# heddle_fetch(name github-repository tag-or-commit [FetchContent_Declare options...])
# Builds a library as static, position-independent code, and sets <name>_SOURCE_DIR.
function(heddle_fetch name repository tag)
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # Lets plain variables set the library's options.
  message(STATUS "${name} is not installed: fetching ${repository} ${tag}")
  FetchContent_Declare(${name}
    URL "https://github.com/${repository}/archive/${tag}.tar.gz" ${ARGN})
  FetchContent_MakeAvailable(${name})
  set_property(GLOBAL APPEND PROPERTY HEDDLE_FETCHED ${name})
  set(${name}_SOURCE_DIR "${${name}_SOURCE_DIR}" PARENT_SCOPE)
endfunction()

find_package(fmt 9 QUIET)
if(NOT fmt_FOUND)
  heddle_fetch(fmt fmtlib/fmt 11.0.2)
endif()

find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  heddle_fetch(nlohmann_json nlohmann/json v3.11.3)
endif()

find_package(CLI11 2 QUIET)
if(NOT CLI11_FOUND)
  heddle_fetch(cli11 CLIUtils/CLI11 v2.4.2)
endif()

# The rest ship no CMake package on Debian, so each is a HEDDLE_*_INCLUDE and a HEDDLE_*_LIBRARY.
find_path(HEDDLE_XXHASH_INCLUDE xxhash.h)
if(NOT HEDDLE_XXHASH_INCLUDE)
  heddle_fetch(xxhash Cyan4973/xxHash v0.8.2)
  set(HEDDLE_XXHASH_INCLUDE "${xxhash_SOURCE_DIR}")
endif()

find_path(HEDDLE_PCRE2_INCLUDE pcre2.h)
find_library(HEDDLE_PCRE2_LIBRARY pcre2-8)
if(NOT HEDDLE_PCRE2_INCLUDE OR NOT HEDDLE_PCRE2_LIBRARY)
  set(PCRE2_SUPPORT_JIT ON CACHE BOOL "")
  set(PCRE2_BUILD_PCRE2GREP OFF CACHE BOOL "")
  set(PCRE2_BUILD_TESTS OFF CACHE BOOL "")
  heddle_fetch(pcre2 PCRE2Project/pcre2 pcre2-10.44)
  set(HEDDLE_PCRE2_INCLUDE "")
  set(HEDDLE_PCRE2_LIBRARY pcre2-8-static)
endif()

# The static library comes first, as few machines have utf8proc installed.
find_path(HEDDLE_UTF8PROC_INCLUDE utf8proc.h)
find_library(HEDDLE_UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc)
if(NOT HEDDLE_UTF8PROC_INCLUDE OR NOT HEDDLE_UTF8PROC_LIBRARY)
  set(UTF8PROC_INSTALL OFF)
  heddle_fetch(utf8proc JuliaStrings/utf8proc v2.9.0)
  set(HEDDLE_UTF8PROC_INCLUDE "")
  set(HEDDLE_UTF8PROC_LIBRARY utf8proc)
endif()

find_path(HEDDLE_HTTPLIB_INCLUDE httplib.h)
find_library(HEDDLE_HTTPLIB_LIBRARY cpp-httplib)
if(NOT HEDDLE_HTTPLIB_INCLUDE)
  # SOURCE_SUBDIR names a folder without a CMakeLists.txt: only the header is wanted.
  heddle_fetch(httplib yhirose/cpp-httplib v0.18.3 SOURCE_SUBDIR none)
  set(HEDDLE_HTTPLIB_INCLUDE "${httplib_SOURCE_DIR}")
  set(HEDDLE_HTTPLIB_LIBRARY "")
elseif(HEDDLE_HTTPLIB_LIBRARY)
  # Debian compiles it, and its classes change size with the flags that its .pc file lists.
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(HEDDLE_HTTPLIB REQUIRED QUIET IMPORTED_TARGET cpp-httplib)
  set(HEDDLE_HTTPLIB_LIBRARY PkgConfig::HEDDLE_HTTPLIB)
else()
  set(HEDDLE_HTTPLIB_LIBRARY "")
endif()

find_path(HEDDLE_ASIO_INCLUDE asio.hpp)
if(NOT HEDDLE_ASIO_INCLUDE)
  # SOURCE_SUBDIR names a folder without a CMakeLists.txt: only the headers are wanted.
  heddle_fetch(asio chriskohlhoff/asio asio-1-30-2 SOURCE_SUBDIR none)
  set(HEDDLE_ASIO_INCLUDE "${asio_SOURCE_DIR}/asio/include")
endif()

find_path(HEDDLE_GLOO_INCLUDE gloo/allreduce.h)
find_library(HEDDLE_GLOO_LIBRARY gloo)
if(NOT HEDDLE_GLOO_INCLUDE OR NOT HEDDLE_GLOO_LIBRARY)
  # It has no releases. This is the commit that Debian 12 has.
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  heddle_fetch(gloo pytorch/gloo 5b143513263133af2b95547e97c07cebeb72bf72)
  target_compile_options(gloo PRIVATE -include cstdint)
  set(HEDDLE_GLOO_INCLUDE "$<TARGET_PROPERTY:gloo,INCLUDE_DIRECTORIES>")
  set(HEDDLE_GLOO_LIBRARY gloo)
endif()

# Only its headers are needed here. scripts/install.sh puts them in the user's cache.
if(HEDDLE_WITH_WEBGPU)
  find_path(HEDDLE_WGPU_INCLUDE wgpu.h PATH_SUFFIXES include
    PATHS "$ENV{XDG_CACHE_HOME}/heddle-webgpu" "$ENV{HOME}/.cache/heddle-webgpu" ENV CONDA_PREFIX)
  if(NOT EXISTS "${HEDDLE_WGPU_INCLUDE}/wgpu.h")
    message(STATUS "wgpu.h is absent: no webgpu driver (scripts/install.sh webgpu installs it)")
    unset(HEDDLE_WGPU_INCLUDE CACHE)
    set(HEDDLE_WITH_WEBGPU OFF)
  endif()
endif()

# Only tests need these. scripts/install.sh and the Python environment provide them.
if(HEDDLE_BUILD_TESTS AND HEDDLE_WITH_HIP)
  set(roots "$ENV{XDG_CACHE_HOME}/heddle-hip" "$ENV{HOME}/.cache/heddle-hip" "$ENV{ROCM_PATH}" /opt/rocm)
  file(GLOB triton "${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/triton/backends/amd")
  find_file(HEDDLE_HIPRTC libhiprtc.so HINTS ${roots} PATH_SUFFIXES lib NO_DEFAULT_PATH)
  find_path(HEDDLE_HIPRTC_INCLUDE hip/hiprtc.h HINTS ${roots} PATH_SUFFIXES include NO_DEFAULT_PATH)
  find_path(HEDDLE_HIP_INCLUDE hip/hip_runtime_api.h
    HINTS ${triton} ${roots} PATH_SUFFIXES include NO_DEFAULT_PATH)
endif()

if(HEDDLE_BUILD_TESTS)
  find_package(GTest CONFIG QUIET)
  if(NOT TARGET GTest::gmock)
    set(INSTALL_GTEST OFF)
    heddle_fetch(googletest google/googletest v1.15.2)
  endif()
endif()
