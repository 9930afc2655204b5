#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle::drivers::cpu {

/// The system's C compiler: `HEDDLE_CC`, else `CC`, else the first of cc, gcc and clang on `PATH`.
/// A setting is a program, which arguments may follow after spaces.
class Compiler {
 public:
  /// Finds it without running it. Throws `DeviceError` where there is none.
  explicit Compiler(const std::vector<std::string>& machine_options);

  /// Changes whenever the compiler's file or its options do.
  const std::string& identity() const { return identity_; }

  /// Whether the setting has `-m` options, which may allow more instructions than ours do.
  bool has_own_machine_options() const { return has_own_machine_options_; }

  /// The options that every compiler is given on every machine.
  static std::string_view dialect();

  /// The bytes of a shared library. Throws `DeviceError` with the compiler's first complaint.
  std::string compile(std::string_view source) const;

 private:
  std::vector<std::string> command_;
  std::string identity_;
  bool has_own_machine_options_;
};

/// A shared library, loaded from its bytes.
class Library {
 public:
  explicit Library(std::string_view bytes);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  void* symbol(const std::string& name) const;

 private:
  void* handle_;
};

}  // namespace heddle::drivers::cpu
