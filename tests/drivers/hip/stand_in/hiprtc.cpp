// A stand-in for hiprtc. AMD's own compiles each source, and then the host's compiler does too.
#include <dlfcn.h>
#include <hip/hiprtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "drivers/hip/stand_in/contract.h"
#include "drivers/hip/stand_in/support.h"
#include "support/code_object.h"

// The header names this type.
struct _hiprtcProgram {
  hiprtcProgram real = nullptr;
  std::string source;
  std::string image;
};

namespace stand_in {
namespace {

void* real_symbol(const char* name) {
  static void* const library = dlopen(HEDDLE_TEST_HIPRTC, RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, "cannot load " HEDDLE_TEST_HIPRTC);
  return dlsym(library, name);
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(stand_in::real_symbol(#function))

std::string compile_for_host(const std::string& source, const std::string& kernel) {
  const TemporaryFile input(source + "STAND_IN_EXPORT(" + kernel + ")\n");
  const TemporaryFile output("");
  std::vector<std::string> words{STAND_IN_COMPILER,
                                 "-std=c++17",
                                 "-O1",
                                 "-w",
                                 "-Wno-psabi",
                                 "-pipe",
                                 "-fno-strict-aliasing",
                                 "-ffp-contract=off",
                                 "-fvisibility=hidden",
                                 "-fPIC",
                                 "-shared",
                                 "-nostdlib",
                                 "-include",
                                 STAND_IN_BUILTINS,
                                 "-x",
                                 "c++",
                                 input.path(),
                                 "-lgcc",
                                 "-o",
                                 output.path()};
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  pid_t child = 0;
  int status = 1;
  require(posix_spawn(&child, pointers[0], nullptr, nullptr, pointers.data(), environ) == 0 &&
              waitpid(child, &status, 0) == child && status == 0,
          "the host's compiler failed");
  return output.read();
}

}  // namespace
}  // namespace stand_in

hiprtcResult hiprtcCreateProgram(hiprtcProgram* prog, const char* src, const char* name,
                                 int numHeaders, const char** headers, const char** includeNames) {
  *prog = new _hiprtcProgram{.source = src};
  return REAL(hiprtcCreateProgram)(&(*prog)->real, src, name, numHeaders, headers, includeNames);
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* prog) {
  const hiprtcResult result = REAL(hiprtcDestroyProgram)(&(*prog)->real);
  delete *prog;
  return result;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram prog, int numOptions, const char** options) {
  const hiprtcResult result = REAL(hiprtcCompileProgram)(prog->real, numOptions, options);
  if (result != HIPRTC_SUCCESS) return result;
  std::size_t size = 0;
  REAL(hiprtcGetCodeSize)(prog->real, &size);
  std::string code(size, '\0');
  REAL(hiprtcGetCode)(prog->real, code.data());
  const std::string library =
      stand_in::compile_for_host(prog->source, heddle::test::CodeObject(code).text(".name"));
  const stand_in::ImageHeader header{.code_object_bytes = size, .library_bytes = library.size()};
  prog->image = std::string(reinterpret_cast<const char*>(&header), sizeof header) + code + library;
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram prog, size_t* logSizeRet) {
  return REAL(hiprtcGetProgramLogSize)(prog->real, logSizeRet);
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram prog, char* log) {
  return REAL(hiprtcGetProgramLog)(prog->real, log);
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram prog, size_t* codeSizeRet) {
  *codeSizeRet = prog->image.size();
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram prog, char* code) {
  prog->image.copy(code, prog->image.size());
  return HIPRTC_SUCCESS;
}
