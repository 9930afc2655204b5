// Mixed precision, with PyTorch's lists: those for its CPU on `cpu`, and for CUDA on other devices.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <heddle/base.h>

namespace heddle {

namespace tensors {
struct AutocastState;
}

/// While it lives, this thread's matrix products run in `dtype`, and the operators that need range
/// or precision in f32. f64, in-place calls and backward passes are left alone. The innermost one
/// that covers a device decides, and they must end in the reverse order of their making.
class Autocast {
 public:
  /// f16 or bf16; `std::nullopt` turns it off. It covers the devices of one back end, such as
  /// "cuda", or else all.
  explicit Autocast(std::optional<DType> dtype, std::string backend = {});
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  std::shared_ptr<const tensors::AutocastState> state_;
};

/// What is in force on this thread for that back end; nothing where autocast is off.
std::optional<DType> autocast_dtype(std::string_view backend);

}  // namespace heddle
