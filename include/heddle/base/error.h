#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace heddle {

/// The base of everything Heddle throws. A message is one line that opens with the operation.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument, a setting or a file's content is wrong.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An index or an axis is out of range.
class IndexError : public ValueError {
 public:
  using ValueError::ValueError;
};

/// The request is valid, but this device or this version of Heddle cannot do it.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// A file, a folder or a download could not be read or written.
class IoError : public Error {
 public:
  using Error::Error;
};

/// A device is absent or has failed, or its compiler has.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A device, or its budget, has too little free memory. It stays usable.
class OutOfMemoryError : public DeviceError {
 public:
  /// In bytes. Each is 0 where the request never reached a device's allocator.
  struct Sizes {
    std::int64_t requested;
    std::int64_t used;  ///< As `MemoryStats::used_bytes`.
    std::int64_t budget;
    std::int64_t free;  ///< What the device itself had left.
  };

  explicit OutOfMemoryError(const std::string& message, const Sizes& sizes = {})
      : DeviceError(message), sizes_(sizes) {}

  std::int64_t requested_bytes() const { return sizes_.requested; }
  std::int64_t used_bytes() const { return sizes_.used; }
  std::int64_t budget_bytes() const { return sizes_.budget; }
  std::int64_t free_bytes() const { return sizes_.free; }

 private:
  Sizes sizes_;
};

/// A running kernel did something wrong: it failed an `assert_` or a bounds check, or the `check`
/// device found a fault in it. The device stays usable, but what the kernel wrote is not to be
/// used.
class KernelError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// A fault in Heddle itself, never the caller's.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace heddle
