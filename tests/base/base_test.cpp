#include <heddle/base.h>

#include <cmath>
#include <random>

#include "base/host_memory.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle {
namespace {

using test::fails_with;

template <class T>
void expect_round_trip(int codes) {
  for (int code = 0; code < codes; ++code) {
    T value;
    value.bits = code;
    if (!std::isnan(static_cast<float>(value))) {
      ASSERT_EQ(T(static_cast<float>(value)).bits, code);
    }
  }
}

TEST(SmallVector, FollowsAVectorThroughRandomEdits) {
  std::mt19937 draw(1);
  Shape ours;
  std::vector<std::int64_t> theirs;
  for (int round = 0; round < 5000; ++round) {
    const auto value = static_cast<std::int64_t>(draw());
    const std::ptrdiff_t place = value % (std::ssize(theirs) + 1);
    const std::size_t count = draw() % 9;
    const std::size_t kind = draw() % 7;
    const auto edit = [&](auto& list) {
      if (kind == 0) list.push_back(value);
      if (kind == 1) list.resize(count, value);
      if (kind == 2) list.insert(list.begin() + place, count, value);
      if (kind == 3) list.insert(list.begin() + place, {value, 7});
      if (kind == 4) list.erase(list.begin() + place / 2, list.begin() + place);
      if (kind == 5) list = std::decay_t<decltype(list)>(list);
      if (kind == 6 && !list.empty()) list.insert(list.begin(), list.back());
    };
    const Shape before = ours;
    const std::vector<std::int64_t> their_before = before;
    edit(ours);
    edit(theirs);
    ASSERT_TRUE(std::ranges::equal(ours, theirs));
    ASSERT_EQ(ours, theirs);
    ASSERT_EQ(ours <=> before, theirs <=> their_before);
  }
  EXPECT_THROW(ours.at(ours.size()), std::out_of_range);
}

TEST(SmallFloat, EveryCodeSurvivesARoundTrip) {
  expect_round_trip<Half>(1 << 16);
  expect_round_trip<BFloat16>(1 << 16);
  expect_round_trip<Float8E4M3>(1 << 8);
  expect_round_trip<Float8E5M2>(1 << 8);
}

TEST(SmallFloat, RoundsToNearestEvenAndOverflows) {
  EXPECT_EQ(Half(1.0).bits, 0x3c00);
  EXPECT_EQ(Half(2049.0), 2048.0F);
  EXPECT_EQ(Half(2051.0), 2052.0F);
  EXPECT_EQ(Half(65519.0), 65504.0F);
  EXPECT_EQ(Half(65520.0).bits, 0x7c00);
  EXPECT_EQ(Half(std::ldexp(1.0, -24)).bits, 1);
  EXPECT_EQ(BFloat16(-2.0).bits, 0xc000);
  EXPECT_EQ(Float8E4M3(448.0).bits, 0x7e);
  EXPECT_TRUE(std::isnan(static_cast<float>(Float8E4M3(500.0))));
}

TEST(DType, NamesParseBack) {
  EXPECT_EQ(parse_dtype(to_string(DType::bf16)), DType::bf16);
  EXPECT_EQ(dtype_of<std::uint16_t>, DType::u16);
  EXPECT_EQ(dtype_of<std::int64_t>, DType::i64);
  EXPECT_THAT([] { parse_dtype("float"); }, fails_with("'float' is not one of bool, i8"));
}

TEST(Shape, CountsAndStrides) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({2, 0, 3}), 0);
  EXPECT_EQ(contiguous_strides({2, 3, 4}), (Strides{12, 4, 1}));
  EXPECT_THAT([] { element_count({2, -1}); }, fails_with("[2, -1] has a negative size"));
  EXPECT_THAT([] { element_count({1LL << 40, 1LL << 40}); }, fails_with("more than 2^63"));
}

TEST(HostMemory, IsTheLeastOfTheMachinesAndItsControlGroups) {
  using testing::FieldsAre;
  const test::TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 600 kB\n");
  root.write("proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n");
  root.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_THAT(host_memory(root.path()), FieldsAre(1024000, 614400));
  root.write("sys/fs/cgroup/outer/memory.max", "500000\n");
  root.write("sys/fs/cgroup/outer/memory.current", "400000\n");
  root.write("sys/fs/cgroup/outer/memory.stat", "active_file 7\ninactive_file 50000\n");
  EXPECT_THAT(host_memory(root.path()), FieldsAre(500000, 150000));
  root.write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "90000\n");
  EXPECT_THAT(host_memory(root.path()), FieldsAre(90000, 90000));
}

}  // namespace
}  // namespace heddle
