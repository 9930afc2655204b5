// NVIDIA's assembler, which judges direct PTX where there is no driver.
#pragma once

#include <unistd.h>

#include <array>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/files.h"
#include "base/settings.h"
#include "support/files.h"

namespace heddle::test {

class Ptxas {
 public:
  /// The one under `CUDA_PATH`, `CUDA_HOME` or /usr/local/cuda, if any.
  static const std::optional<Ptxas>& find() {
    static const auto found = []() -> std::optional<Ptxas> {
      for (const std::string& root : {setting("CUDA_PATH").value_or(""),
                                      setting("CUDA_HOME").value_or(""),
                                      {"/usr/local/cuda"}}) {
        const std::string path = root + "/bin/ptxas";
        if (!root.empty() && ::access(path.c_str(), X_OK) == 0) return Ptxas(path);
      }
      return std::nullopt;
    }();
    return found;
  }

  const std::string& version() const { return version_; }

  /// The verbose log. Throws `DeviceError` with it where the source is refused.
  std::string assemble(const std::string& source, const std::string& architecture) const {
    const TemporaryFolder folder;
    const std::string file = folder.path() + "/kernel.ptx";
    write_file_atomically(file, source);
    return run(fmt::format("-v -arch={0} {1} -o {1}.cubin", architecture, quoted(file)));
  }

 private:
  explicit Ptxas(std::string path) : path_(std::move(path)), version_(run("--version")) {}

  static std::string quoted(const std::string& word) {
    std::string text = "'";
    for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
    return text + "'";
  }

  std::string run(const std::string& arguments) const {
    FILE* pipe = popen(fmt::format("{} {} 2>&1", quoted(path_), arguments).c_str(), "r");
    if (pipe == nullptr) fail<DeviceError>("cannot start {}", path_);
    std::string output;
    std::array<char, 4096> chunk{};
    while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), pipe))
      output.append(chunk.data(), count);
    if (pclose(pipe) != 0) fail<DeviceError>("ptxas failed: {}", output);
    return output;
  }

  std::string path_;
  std::string version_;
};

}  // namespace heddle::test
