#include "libs/harness.h"

#include <cstring>

#include "drivers/check/driver.h"
#include "drivers/cpu/driver.h"
#include "ir/evaluate.h"
#include "libs/schedule.h"
#include "support/compile_only.h"

namespace heddle::test {
namespace {

/// The buffer index of each element, in row-major order.
std::vector<std::int64_t> offsets(const Shape& shape, const Strides& strides) {
  std::vector<std::int64_t> all{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> next;
    next.reserve(all.size() * shape[axis]);
    for (const std::int64_t start : all) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) next.push_back(start + i * strides[axis]);
    }
    all = std::move(next);
  }
  return all;
}

double decode(DType dtype, std::uint64_t bits) {
  return is_floating(dtype) ? ir::as_real(dtype, bits)
                            : static_cast<double>(ir::as_integer(dtype, bits));
}

double root_mean_square(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += std::isnan(value) ? 0 : value * value;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

/// Like a host with AVX2, whatever this one has.
Device open_serial_check(const std::string& name) {
  Target target{.architecture = "serial",
                .processors = 3,
                .subgroup_size = 8,
                .shared_bytes = 8 << 20,
                .vector_bytes = 32,
                .vector_registers = 16,
                .l1_bytes = 32 << 10,
                .l2_bytes = 512 << 10};
  target.set(Feature::serial_blocks);
  return runtime::open_device(name, drivers::check_driver(target), "");
}

}  // namespace

std::vector<std::string> LibraryTest::all_names() {
  std::vector<std::string> all = device_names();
  if (std::ranges::count(all, "check:0") > 0) all.emplace_back("check_cpu_schedules");
  if (std::ranges::count(all, "cpu") == 0) return all;
  all.emplace_back("gpu_schedules");
  std::ranges::copy(compile_only_names(), std::back_inserter(all));
  return all;
}

std::vector<std::string> LibraryTest::names() {
  std::vector<std::string> some = all_names();
  // Hopper is what the kernels are tuned for, and sm_80 stands for the GPUs before it, by the
  // quicker compiler. Of AMD's, there is one for each size of subgroup.
  std::erase(some, "gfx90a");
  std::erase_if(some, [](const std::string& name) {
    return name.starts_with("sm_") && !name.starts_with("sm_90a") && name != "sm_80_ptx";
  });
  return some;
}

void LibraryTest::SetUp() {
  if (GetParam() == "gpu_schedules") {
    static const Device masked =
        runtime::open_device(GetParam(), drivers::cpu_backend().open(0), "serial_blocks");
    device_ = masked;
  } else if (GetParam() == "check_cpu_schedules") {
    static const Device serial = open_serial_check(GetParam());
    device_ = serial;
  } else if (runs()) {
    device_ = Device(GetParam());
  } else {
    device_ = compile_only_device(GetParam());
    if (!device_) GTEST_SKIP() << "the compiler is absent";
  }
}

std::vector<Schedule> LibraryTest::tensor_core_schedules() const {
  std::vector<Schedule> all{Schedule::hopper, Schedule::general};
  std::erase_if(all, [&](Schedule each) { return !libs::has_schedule(device().target(), each); });
  return all;
}

std::vector<Schedule> LibraryTest::schedules() const {
  std::vector<Schedule> all = tensor_core_schedules();
  all.push_back(Schedule::plain);
  return all;
}

Array LibraryTest::make(DType dtype, const Shape& shape, std::vector<double> values,
                        Layout layout) const {
  Shape stored = shape;
  if (layout == Layout::transposed) std::ranges::reverse(stored);
  if (layout == Layout::padded) stored.back() += 1 + stored.back() % 2;
  if (layout == Layout::channels_last)
    std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Strides strides = contiguous_strides(stored);
  if (layout == Layout::channels_last)
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  if (layout == Layout::transposed) std::ranges::reverse(strides);
  const std::int64_t start = layout == Layout::padded ? 1 : 0;
  const std::int64_t count = start + element_count(stored);
  // Gaps hold NaN, so that reading one shows.
  std::vector<std::uint8_t> bytes(count * size_of(dtype), 0xff);
  const std::vector<std::int64_t> places = offsets(shape, strides);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t bits =
        is_floating(dtype)
            ? ir::real_bits(dtype, values[i])
            : ir::integer_bits(dtype, std::isnan(values[i]) ? -7 : std::llround(values[i]));
    std::memcpy(&bytes[(start + places.at(i)) * size_of(dtype)], &bits, size_of(dtype));
    values[i] = decode(dtype, bits);
  }
  return {
      View(device().upload(dtype, bytes.data(), count).slice(start, count - start), shape, strides),
      std::move(values)};
}

std::vector<double> LibraryTest::uniform(std::int64_t count) {
  std::vector<double> values(count);
  for (double& value : values) value = static_cast<double>(generator_()) * 0x1p-31 - 1;
  return values;
}

Array LibraryTest::random(DType dtype, const Shape& shape, Layout layout, double scale) {
  std::vector<double> values = uniform(element_count(shape));
  for (double& value : values) value *= scale;
  return make(dtype, shape, std::move(values), layout);
}

std::vector<double> LibraryTest::read(const View& view) {
  const auto bytes = Buffer<std::uint8_t>(view.buffer().reinterpret(DType::u8)).download();
  const int size = size_of(view.dtype());
  std::vector<double> values;
  for (const std::int64_t place : offsets(view.shape(), view.strides())) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes.at(place * size), size);
    values.push_back(decode(view.dtype(), bits));
  }
  return values;
}

void LibraryTest::expect_close(const View& actual, const std::vector<double>& expected,
                               double roundings, bool by_row) const {
  if (!runs()) return;
  const std::vector<double> values = read(actual);
  ASSERT_EQ(values.size(), expected.size());
  const double overall = root_mean_square(expected);
  double typical = overall;
  double unit = actual.dtype() == DType::bf16 ? 0x1p-8 : 0;
  if (actual.dtype() == DType::f16) unit = 0x1p-11;
  const double summing = actual.dtype() == DType::f64 ? 1e-13
                         : is_integer(actual.dtype()) ? 0
                                                      : 2e-5;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (by_row && i % actual.size(-1) == 0)
      typical =
          std::max(overall, root_mean_square(std::span(expected).subspan(i, actual.size(-1))));
    if (std::isnan(expected[i])) {
      ASSERT_TRUE(std::isnan(values[i])) << "element " << i << " is " << values[i];
    } else {
      ASSERT_NEAR(values[i], expected[i],
                  (roundings * unit + summing) * std::max(std::abs(expected[i]), typical))
          << "element " << i << " of " << to_string(actual.shape());
    }
  }
}

}  // namespace heddle::test
