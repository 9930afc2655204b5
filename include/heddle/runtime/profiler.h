#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <heddle/runtime/device.h>

namespace heddle {

/// What a device ran while a `Profiler` was on. Times are the device's, in seconds.
struct Profile {
  /// One launch, copy or fill.
  struct Span {
    std::size_t kernel;  ///< An index into `kernels`.
    int stream;          ///< The device's own is 0.
    double start;        ///< Since the profiler began.
    double seconds;
  };
  /// All the spans of one name. Copies, fills and transfers have names in brackets.
  struct Kernel {
    std::string name;
    std::int64_t calls = 0;
    double seconds = 0;
    double least_seconds = 0;
    double most_seconds = 0;
  };

  std::string device;
  std::vector<Kernel> kernels;  ///< The most time first.
  std::vector<Span> spans;      ///< The earliest first.

  /// A line for each kernel.
  std::string table() const;
  /// Writes the spans as Chrome's trace JSON, which Perfetto opens. Throws `IoError`.
  void save_trace(const std::string& path) const;
};

/// Times the work of every stream and thread on one device, from now until `stop`. Meanwhile no
/// launch overlaps the one before, and graphs replay their commands one by one.
class Profiler {
 public:
  /// Throws `ValueError` while the device has another.
  explicit Profiler(const Device& device);

  /// Waits for the device. Throws `ValueError` if it has been stopped already.
  Profile stop() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace heddle
