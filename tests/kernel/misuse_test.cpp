// Each mistake gives a message that names it.
#include <optional>

#include "common.h"

namespace heddle::kernel {
namespace {

using Misuse = test::OnEachDevice;
using test::fails_with;

/// A call that launches one block of `body`.
std::function<void()> launching(const std::function<void(InOut<int>)>& body,
                                const KernelOptions& options = {}, std::int64_t shared_bytes = 0) {
  return [=] {
    const Kernel kernel{"faulty", options, [&](InOut<int> x) { body(x); }};
    kernel.launch(Misuse::stream(), {.blocks = 1, .shared_bytes = shared_bytes},
                  Misuse::device().allocate<int>(4));
  };
}

TEST_P(Misuse, AValueOutsideItsBranch) {
  const auto launch = launching([](InOut<int> x) {
    std::optional<Val<int>> leaked;
    if_(x[0] > 0, [&] { leaked.emplace(x[1] + 1); });
    x[2] = leaked.value();
  });
  EXPECT_THAT(launch, fails_with<ValueError>("outside the branch or loop that made it"));
  EXPECT_THAT(launch, fails_with("misuse_test.cpp:"));
}

TEST_P(Misuse, AValueOutsideItsKernel) {
  std::optional<Val<int>> leaked;
  launching([&](InOut<int>) { leaked.emplace(thread_index()); })();
  EXPECT_THAT(launching([&](InOut<int> x) { x[0] = leaked.value(); }),
              fails_with("a value of another kernel"));
  EXPECT_THAT([&] { return leaked.value() + 1; }, fails_with("outside any kernel"));
}

TEST_P(Misuse, ANativeBreak) {
  EXPECT_THAT(launching([](InOut<int> x) {
                for (auto i : range(4)) {
                  x[i] = i;
                  break;
                }
              }),
              fails_with("a native break or return left this device loop"));
}

TEST_P(Misuse, ANativeReturn) {
  EXPECT_THAT(launching([](InOut<int> x) {
                for (auto i : range(4)) {
                  x[i] = i;
                  return;
                }
              }),
              fails_with("use break_if or return_if"));
}

TEST_P(Misuse, ANativeReturnInABranch) {
  EXPECT_THAT(launching([](InOut<int> x) { if_(x[0] > 0, [&] { return; }); }),
              fails_with("end a thread with return_if"));
}

TEST_P(Misuse, ANativeReturnInAnElseBranch) {
  EXPECT_THAT(launching([](InOut<int> x) { if_(x[0] > 0, [&] { x[1] = 1; }, [] { return; }); }),
              fails_with("end a thread with return_if"));
}

TEST_P(Misuse, AnArrayRenamedInADeviceLoopOrBranch) {
  const auto refused = AllOf(fails_with<ValueError>("is assigned or swapped inside it"),
                             fails_with("misuse_test.cpp:"));
  EXPECT_THAT(launching([](InOut<int> x) {
                Shared<int> now(4);
                Shared<int> next(4);
                for (auto i : range(3)) {
                  next[i] = x[i];
                  std::swap(now, next);
                }
              }),
              refused);
  EXPECT_THAT(launching([](InOut<int> x) {
                In<int> source = Local<int>(1);
                if_(x[0] > 0, [&] { source = x; });
              }),
              refused);
  EXPECT_THAT(launching([](InOut<int> x) {
                Tile sums(16, 16);
                if_(x[0] > 0, [&] { sums = Tile(16, 16); });
              }),
              refused);
  EXPECT_THAT(launching([](InOut<int> x) {
                Registers held(DType::f32, 2);
                while_([&] { return x[0] > 0; }, [&] { held = Registers(DType::f32, 2); });
              }),
              refused);
}

TEST_P(Misuse, AShufflePastTheSubgroup) {
  const int size = device().target().subgroup_size;
  const auto refused = fails_with("compute it from target().subgroup_size");
  EXPECT_THAT(launching([=](InOut<int> x) { x[0] = shuffle(x[1], size); }), refused);
  EXPECT_THAT(launching([=](InOut<int> x) { x[0] = shuffle_xor(x[1], size); }), refused);
  EXPECT_THAT(launching([=](InOut<int> x) { x[0] = shuffle_down(x[1], 2 * size); }), refused);
  EXPECT_THAT(launching([](InOut<int> x) { x[0] = shuffle_up(x[1], -1); }), refused);
}

TEST_P(Misuse, AnOperandOfTheWrongSort) {
  const auto expect = [](const std::function<void(InOut<int>)>& body, const std::string& part) {
    EXPECT_THAT(launching(body), AllOf(fails_with(part), fails_with("misuse_test.cpp:")));
  };
  expect([](InOut<int> x) { block_reduce(x[0] < 5); }, "to count them, cast to int");
  expect([](InOut<int> x) { subgroup_reduce(cast<float>(x[0]), Combine::bit_or); }, "use bitcast");
  expect([](InOut<int> x) { return_if(x.load<2>(0) > 0); }, "a condition is one bool");
  expect([](InOut<int> x) { x[0] = x[0] << cast<float>(x[1]); }, "a shift takes integers");
  expect([](InOut<int> x) { x.load(0, 3); }, "lanes, not 3");
  expect([](InOut<int> x) { with_lane(x.load<2>(0), 2, 0); }, "has no lane 2");
  expect([](InOut<int> x) { range(cast<unsigned>(x[0])).begin(); }, "counts in signed integers");
  expect([](InOut<int>) { Shared<int>(4, {.alignment = 24}); }, "1024 bytes, not 24");
}

TEST_P(Misuse, AParameterOfAnotherTypeThanItsArgument) {
  const auto ints = device().allocate<int>(4);
  const auto getting = [&](const Argument& argument, auto get) {
    return [=] { AnyKernel("faulty", {}, get).launch(stream(), {.blocks = 1}, {&argument, 1}); };
  };
  EXPECT_THAT(
      getting(Argument::buffer(ints, false), [](const Parameters& all) { all.get<In<float>>(0); }),
      fails_with("argument 0 is of i32, but its parameter is of f32"));
  EXPECT_THAT(
      getting(Argument::scalar(DType::f32, 1), [](const Parameters& all) { all.get<Val<int>>(0); }),
      fails_with("argument 0 is of f32, but its parameter is of i32"));
  EXPECT_THAT(getting(Argument::view(View(ints, {4}), false),
                      [](const Parameters& all) { all.get<InView<int, 2>>(0); }),
              fails_with("argument 0 has rank 1, but its parameter has rank 2"));
}

TEST_P(Misuse, AParameterOfAnotherKindThanItsArgument) {
  const AnyKernel kernel("faulty", {}, [](const Parameters& all) { all.get<InOutView<int>>(0); });
  const std::array arguments{Argument::buffer(device().allocate<int>(4), true)};
  EXPECT_THAT([&] { kernel.launch(stream(), {.blocks = 1}, arguments); },
              fails_with("argument 0 is a buffer, but its parameter is a view"));
}

TEST_P(Misuse, AnExitWithNothingToLeave) {
  EXPECT_THAT(launching([](InOut<int> x) { break_if(x[0] > 0); }),
              fails_with("break_if stands outside every range and while_"));
  EXPECT_THAT(launching([](InOut<int> x) { if_(x[0] > 0, [] { continue_if(true); }); }),
              fails_with("continue_if stands outside every range and while_"));
  EXPECT_THAT(launching([](InOut<int> x) {
                const auto test = [&] {
                  return_if(x[0] > 0);
                  return x[1] > 0;
                };
                while_(test, [] {});
              }),
              fails_with("return_if cannot leave the test of a while_"));
}

TEST_P(Misuse, ABufferOfAnotherDevice) {
  const Device other(device().name() == "cpu" ? "check" : "cpu");
  const Kernel kernel{"faulty", [](Out<int> x) { x[0] = 1; }};
  for (const int blocks : {0, 1}) {
    EXPECT_THAT([&] { kernel.launch(stream(), {.blocks = blocks}, other.allocate<int>(4)); },
                fails_with<ValueError>("faulty: argument 0 is on " + other.name() +
                                       " but the stream is on " + device().name()));
  }
}

TEST_P(Misuse, AnAtomicThatTheTypeLacks) {
  EXPECT_THAT(launching([](InOut<int>) { Shared<std::int8_t>(4).atomic_add(0, 1); }),
              fails_with("there is no atomic_add on i8"));
  EXPECT_THAT(launching([](InOut<int>) { Shared<float>(4).atomic_or(0, 1); }),
              fails_with("there is no atomic_or on f32"));
}

TEST_P(Misuse, LocalArrays) {
  EXPECT_THAT(
      launching([](InOut<int> x) { x[0] = Local<int>(4097)[x[0]]; }),
      fails_with<UnsupportedError>("16388 bytes of local arrays a thread are past the limit"));
  EXPECT_THAT(launching([](InOut<int>) { Local<int>(4).atomic_add(0, 1); }),
              fails_with("takes no atomic operation"));
}

TEST_P(Misuse, AHostNumberOutOfRange) {
  EXPECT_THAT(launching([](InOut<int> x) { x[0] = 1LL << 40; }),
              fails_with("1099511627776 does not fit i32"));
  EXPECT_THAT(launching([](InOut<int> x) { x[0] = cast<int>(cast<unsigned>(x[1]) + -1); }),
              fails_with("-1 does not fit u32"));
  EXPECT_THAT(launching([](InOut<int>) { constant(DType::f16, 1e6); }),
              fails_with("does not fit f16"));
  const Kernel scalar{"scalar", [](Val<std::uint8_t>) {}};
  EXPECT_THAT([&] { scalar.launch(stream(), {.blocks = 1}, 256); },
              fails_with("256 does not fit u8"));
}

TEST_P(Misuse, MixedTypes) {
  EXPECT_THAT(launching([](InOut<int> x) { x.store(0, Value(x[0]) + constant(DType::f32, 1)); }),
              fails_with("f32 is used where i32 is needed; convert it with cast"));
  EXPECT_THAT(launching([](InOut<int> x) { x.store(0, Value(x[0]) * 0.5); }),
              fails_with("0.5 does not fit i32"));
  EXPECT_THAT(launching([](InOut<int> x) { x[0] = constant(DType::i64, 1); }),
              fails_with("i64 is used where i32 is needed"));
}

TEST_P(Misuse, TooMuchSharedMemory) {
  const int limit = device().target().shared_bytes;
  EXPECT_THAT(launching([=](InOut<int> x) { x[0] = Shared<int>(limit / 4 + 1)[0]; }),
              fails_with<UnsupportedError>("bytes of shared memory are past the limit"));
  EXPECT_THAT(launching([](InOut<int> x) { x[0] = Shared<int>::dynamic()[0]; }, {}, limit + 4),
              fails_with("shared memory"));
}

TEST_P(Misuse, TooLargeABlock) {
  const auto nothing = [](InOut<int>) {};
  EXPECT_THAT(launching(nothing, {.block = 2048}), fails_with("from 1 to 1024 threads"));
  EXPECT_THAT(launching(nothing, {.block = {64, 32}}),
              fails_with("2048 threads is past the limit"));
  EXPECT_THAT(launching(nothing, {.block = {1, 1, 128}}), fails_with("along z is past the limit"));
}

TEST_P(Misuse, AMissingFeature) {
  if (device().target().has(Feature::named_barriers)) GTEST_SKIP() << "the device has it";
  EXPECT_THAT(launching([](InOut<int>) { named_barrier(1, 32); }),
              fails_with<UnsupportedError>("needs named_barriers, which is absent"));
}

HEDDLE_ON_EACH_DEVICE(Misuse);

}  // namespace
}  // namespace heddle::kernel
