#include "drivers/cpu/compiler.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "base/fail.h"
#include "base/files.h"
#include "base/settings.h"
#include "drivers/cpu/temporary_folder.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every unistd.h has it.

namespace heddle::drivers::cpu {
namespace {

// The last keeps gcc from unfusing the multiply-adds of a loop when it tunes for some processors.
constexpr std::string_view kOptions =
    "-std=gnu11 -O2 -w -pipe -fPIC -shared -nostartfiles -fwrapv -fno-strict-aliasing "
    "-fno-math-errno -fno-trapping-math -ffp-contract=fast -fno-stack-protector "
    "-flax-vector-conversions -fno-asynchronous-unwind-tables --param=avoid-fma-max-bits=0";

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> words;
  std::istringstream stream{std::string(text)};
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

std::optional<std::string> find_program(const std::string& name) {
  const auto runnable = [](const std::string& path) {
    std::error_code ignored;
    return access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, ignored);
  };
  if (name.find('/') != std::string::npos) {
    return runnable(name) ? std::optional(name) : std::nullopt;
  }
  for (const std::string& folder : split(setting("PATH").value_or("/usr/bin:/bin"), ':')) {
    if (std::string path = fmt::format("{}/{}", folder, name); runnable(path)) return path;
  }
  return std::nullopt;
}

std::vector<std::string> find_compiler() {
  for (const char* variable : {"HEDDLE_CC", "CC"}) {
    const std::optional<std::string> value = setting(variable);
    if (!value) continue;
    if (const auto path = find_program(*value)) return {*path};
    std::vector<std::string> words = split(*value, ' ');
    const auto path = words.empty() ? std::nullopt : find_program(words[0]);
    if (!path) {
      fail<DeviceError>("cpu: no C compiler found: {} is '{}'; set it to gcc or clang, or unset it",
                        variable, *value);
    }
    words[0] = *path;
    return words;
  }
  for (const char* name : {"cc", "gcc", "clang"}) {
    if (const auto path = find_program(name)) return {*path};
  }
  fail<DeviceError>(
      "cpu: no C compiler found (tried cc, gcc and clang on PATH); install one, or set HEDDLE_CC");
}

std::vector<char*> null_ended(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs `command` with its own temporary files in `folder` and its output in the file `log`, and
/// says whether it may have succeeded. Throws `DeviceError` if a signal ends it.
bool run(std::vector<std::string> command, const TemporaryFolder& folder, const std::string& log) {
  std::vector<std::string> variables{"TMPDIR=" + folder.path()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) variables.emplace_back(*variable);
  }
  const std::vector<char*> arguments = null_ended(command);
  const std::vector<char*> environment = null_ended(variables);
  write_file_atomically(log, "");  // So that a disk's refusal is not taken for the compiler's.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail<DeviceError>("cpu: cannot start the C compiler {} ({}); set HEDDLE_CC to one that runs",
                      command[0], std::strerror(error));
  }
  // A program that ignores SIGCHLD gets no status, only the wait.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) {
    folder.require_room();
    fail<DeviceError>("cpu: the C compiler {} was killed by signal {} ({}); try again", command[0],
                      WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return status == 0;
}

std::string first_complaint(const std::string& log) {
  const std::vector<std::string> lines = split(log, '\n');
  for (const std::string& line : lines) {
    if (line.find("error") != std::string::npos) return line;
  }
  return lines.empty() ? "it gave no reason" : lines[0];
}

/// Loads without a file, which works where the temporary folder is read-only or forbids programs.
void* load_from_memory([[maybe_unused]] std::string_view bytes) {
  void* handle = nullptr;
#ifdef __linux__
  // A write past this limit would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur) return nullptr;
  const int file = memfd_create("heddle-kernel", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  if (write(file, bytes.data(), bytes.size()) == std::ssize(bytes)) {
    // The loader takes a path it has seen for the same library, and descriptors are reused. So a
    // serial number is spelled into the path, in steps that lead nowhere.
    static std::atomic<std::uint64_t> serial = 0;
    std::string path = "/proc/self/fd/";
    for (std::uint64_t bits = ++serial; bits != 0; bits /= 2) path += bits % 2 != 0 ? "./" : "/";
    handle = dlopen((path + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  close(file);
#endif
  return handle;
}

}  // namespace

Compiler::Compiler(const std::vector<std::string>& machine_options) : command_(find_compiler()) {
  has_own_machine_options_ =
      std::ranges::any_of(command_, [](const std::string& word) { return word.starts_with("-m"); });
  // Every word that names a program counts, so that "ccache gcc" follows gcc.
  for (const std::string& word : command_) {
    struct stat file{};
    if (stat(find_program(word).value_or("").c_str(), &file) != 0) continue;
    identity_ += fmt::format("{} {} ", file.st_size, file.st_mtime);
  }
  for (std::string& option : split(kOptions, ' ')) command_.push_back(std::move(option));
  command_.insert(command_.end(), machine_options.begin(), machine_options.end());
  for (const std::string& word : command_) identity_ += word + ' ';
}

std::string_view Compiler::dialect() { return kOptions; }

std::string Compiler::compile(std::string_view source) const {
  std::string library;
  in_temporary_folder("compile a kernel", [&](const TemporaryFolder& folder) {
    const std::string input = folder.file("kernel.c");
    const std::string output = folder.file("kernel.so");
    const std::string log = folder.file("log");
    write_file_atomically(input, source);
    std::vector<std::string> command = command_;
    command.insert(command.end(), {input, "-o", output, "-lm"});
    bool built = run(command, folder, log);
    // Each exit nests the rest of a kernel, and clang alone has a limit on that, and this option.
    if (!built && read_file(log).find("-fbracket-depth") != std::string::npos) {
      command.emplace_back("-fbracket-depth=4096");
      built = run(command, folder, log);
    }
    if (!built || access(output.c_str(), R_OK) != 0) {
      folder.require_room();
      fail<DeviceError>("cpu: the C compiler {} failed ({}); set HEDDLE_CC to gcc 12+ or clang 14+",
                        command_[0], first_complaint(read_file(log)));
    }
    library = read_file(output);
    if (library.empty()) folder.require_room();
  });
  try {
    const Library trial(library);  // Else the cache would keep what no later run can load either.
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}, or HEDDLE_CC to a compiler for this machine in place of {}",
                      error.what(), command_[0]);
  }
  return library;
}

Library::Library(std::string_view bytes) : handle_(load_from_memory(bytes)) {
  if (handle_ != nullptr) return;
  in_temporary_folder("load a compiled kernel", [&](const TemporaryFolder& folder) {
    const std::string path = folder.file("kernel.so");
    write_file_atomically(path, bytes);
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) throw IoError(dlerror());  // The disk may forbid programs.
  });
}

Library::~Library() { dlclose(handle_); }

void* Library::symbol(const std::string& name) const {
  void* address = dlsym(handle_, name.c_str());
  if (address == nullptr) fail<DeviceError>("cpu: a compiled kernel lacks the function {}", name);
  return address;
}

}  // namespace heddle::drivers::cpu
