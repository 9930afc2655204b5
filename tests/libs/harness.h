// Runs a library test on every device and schedule that can be reached here.
#pragma once

#include <heddle/libs.h>

#include <cmath>
#include <optional>
#include <random>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::test {

/// An array on the host, in double, with its twin on a device.
struct Array {
  View view;
  std::vector<double> values;  // Row-major.

  double at(std::initializer_list<std::int64_t> position) const {
    std::int64_t index = 0;
    int axis = 0;
    for (const std::int64_t i : position) index = index * view.size(axis++) + i;
    return values.at(index);
  }
};

enum class Layout : std::uint8_t {
  dense,
  transposed,     // The first axis has stride 1.
  channels_last,  // The second axis has stride 1.
  padded,         // Starts off alignment, and has an odd row stride.
};

/// Besides each device present there are "gpu_schedules", the cpu device running the schedules of
/// GPUs; "check_cpu_schedules", the reverse on `check`; and those such as "sm_80_ptx" and "gfx90a",
/// which compile every kernel and run none.
class LibraryTest : public testing::TestWithParam<std::string> {
 public:
  static std::vector<std::string> all_names();
  /// With only some of the compilers, as a test has many variants of each kernel.
  static std::vector<std::string> names();

 protected:
  void SetUp() override;

  const Device& device() const { return *device_; }
  void use(const Device& device) { device_ = device; }
  Stream stream() const { return device().stream(); }
  bool runs() const { return !GetParam().starts_with("sm_") && !GetParam().starts_with("gfx"); }
  /// Those of `hopper` and `general` that the device has.
  std::vector<Schedule> tensor_core_schedules() const;
  /// Those and `plain`.
  std::vector<Schedule> schedules() const;
  /// For the sizes that only fill a real device or give a good sample: `check` gets a smaller one.
  std::int64_t large(std::int64_t size, std::int64_t on_check) const {
    return device().target().backend == "check" ? on_check : size;
  }

  /// The values are rounded to the dtype.
  Array make(DType dtype, const Shape& shape, std::vector<double> values,
             Layout layout = Layout::dense) const;
  /// From -1 to before 1.
  std::vector<double> uniform(std::int64_t count);
  Array random(DType dtype, const Shape& shape, Layout layout = Layout::dense, double scale = 1);
  /// An output, which holds NaN until it is written.
  View poisoned(DType dtype, const Shape& shape, Layout layout = Layout::dense) const {
    return make(dtype, shape, std::vector<double>(element_count(shape), NAN), layout).view;
  }
  static std::vector<double> read(const View& view);

  /// Each element is within `roundings` units of its dtype's rounding, plus the error of sums in
  /// f32 or f64, of the larger of its own size and the typical one. An expected NaN must be a NaN.
  /// Where rows differ much in size, as under a causal mask, `by_row` lets a large row have a
  /// typical size of its own.
  void expect_close(const View& actual, const std::vector<double>& expected, double roundings = 1,
                    bool by_row = false) const;

 private:
  std::optional<Device> device_;
  std::mt19937 generator_{20240229};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

}  // namespace heddle::test

#define HEDDLE_LIBRARY_TESTS(suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::heddle::test::LibraryTest::names()), \
                           ::heddle::test::OnEachDevice::label)
