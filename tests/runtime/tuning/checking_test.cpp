// Candidates are held against the reference, on scratch memory.
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

class Checking : public Tuned {
 protected:
  /// Whether a quicker candidate that gives `actual` wins against a reference that gives
  /// `expected`.
  template <class T = float>
  bool passes(const std::vector<T>& expected, const std::vector<T>& actual,
              DType dtype = dtype_of<T>) {
    clear();
    const View out(stream.allocate(dtype, std::ssize(expected)), {std::ssize(expected)});
    const char ran = call({{{100}, writes(expected)}, {{50}, writes(actual)}}, writing(out));
    EXPECT_EQ(verdicts().at(1), ran == 'b' ? "won" : "wrong");
    return ran == 'b';
  }

  /// The same for an operand that is updated from `before`.
  template <class T = float>
  bool update_passes(const std::vector<T>& before, const std::vector<T>& expected,
                     const std::vector<T>& actual, DType dtype = dtype_of<T>) {
    clear();
    const View x(device.upload(dtype, before.data(), std::ssize(before)), {std::ssize(before)});
    const char ran =
        call({{{100}, writes(expected)}, {{50}, writes(actual)}}, {{{x, Use::update}}});
    EXPECT_EQ(verdicts().at(1), ran == 'b' ? "won" : "wrong");
    return ran == 'b';
  }

  /// Writes `factor` times the last operand to the first.
  std::function<void(const Launch&)> scales(float factor) const {
    return [=, this](const Launch& launch) {
      Floats values = read(launch.operands.back().view);
      for (float& value : values) value *= factor;
      stream.write(launch.view(0).buffer(), values.data());
    };
  }

  /// Writes the value to these places of the first operand's buffer.
  std::function<void(const Launch&)> marks(const std::vector<int>& places, float value = 5) const {
    return [=, this](const Launch& launch) {
      for (const int place : places) stream.write(launch.view(0).buffer().slice(place, 1), &value);
    };
  }
};

TEST_F(Checking, LiveDataIsUpdatedOnce) {
  const View x = array({1, 2, 3});
  int on_live = 0;
  const auto doubles = [&](const Launch& launch) {
    on_live += launch.view(0).buffer().overlaps(x.buffer()) ? 1 : 0;
    EXPECT_THAT(read(launch.view(0)), ElementsAre(1, 2, 3));
    scales(2)(launch);
  };
  EXPECT_EQ(call({{{100}, doubles}, {{50}, doubles}, {{1}, scales(3)}}, {{{x, Use::update}}}), 'b');
  EXPECT_EQ(on_live, 1);
  EXPECT_THAT(read(x), ElementsAre(2, 4, 6));
  EXPECT_THAT(verdicts(), ElementsAre("reference", "won", "wrong"));
}

TEST_F(Checking, AnInputThatIsAlsoTheOutputMovesWithIt) {
  const auto clears_first = [&](const Launch& launch) {
    stream.zero(launch.view(0).buffer());
    scales(2)(launch);
  };
  const std::vector<Runner> runners{{{100}, scales(2)}, {{50}, scales(2)}, {{1}, clears_first}};
  const View x = array({1, 2, 3});
  EXPECT_EQ(call(runners, {{{output(3), Use::write}, {x}}}), 'c');
  EXPECT_EQ(call(runners, {{{x, Use::write}, {x}}}), 'b');
  EXPECT_THAT(read(x), ElementsAre(2, 4, 6));
}

TEST_F(Checking, ScratchKeepsTheLayoutAndInputsStayWhereTheyAre) {
  const View all = array({1, 2, 3, 4, 5, 6, 7, 8});
  const View apart = array({1});
  const View out(all.buffer().slice(1, 5), {3}, {2});
  const auto place = [](const View& view) {
    return reinterpret_cast<std::uintptr_t>(view.buffer().address());
  };
  const auto work = [&](const Launch& launch) {
    EXPECT_EQ(launch.view(0).strides(), out.strides());
    EXPECT_EQ(place(launch.view(0)) % 256, 4);
    EXPECT_EQ(place(launch.view(1)) - place(launch.view(0)), 12);
    EXPECT_EQ(place(launch.view(2)), place(apart));
    EXPECT_FALSE(launch.view(3).defined());
    marks({0, 2, 4}, 0.5)(launch);
  };
  EXPECT_EQ(call({{{100}, work}, {{50}, work}},
                 {{{out, Use::write}, {all.narrow(0, 4, 4)}, {apart}, {}}}),
            'b');
  EXPECT_THAT(read(all), ElementsAre(1, 0.5, 3, 0.5, 5, 0.5, 7, 8));
}

TEST_F(Checking, AnElementLeftOutOrAStrayWriteIsWrong) {
  const View all = output(5);
  const auto zeroes_a_gap = [&](const Launch& launch) {
    marks({0, 2, 4})(launch);
    marks({1}, 0)(launch);
  };
  const auto overruns = [&](const Launch& launch) {
    marks({0, 2, 4})(launch);
    stream.zero(device.adopt(DType::f32, static_cast<float*>(launch.view(0).buffer().address()) + 5,
                             1, nullptr));
  };
  EXPECT_EQ(
      call({{{100}, marks({0, 2, 4})}, {{1}, marks({0, 2})}, {{1}, zeroes_a_gap}, {{1}, overruns}},
           writing(View(all.buffer(), {3}, {2}))),
      'a');
  EXPECT_THAT(report().trials[1].detail, HasSubstr("element 2 of operand 0"));
  EXPECT_THAT(report().trials[2].detail, HasSubstr("wrote outside"));
  EXPECT_THAT(report().trials[3].detail, HasSubstr("wrote outside"));
  EXPECT_THAT(read(all), ElementsAre(5, -1, 5, -1, 5));
}

TEST_F(Checking, EveryOutputIsCompared) {
  const auto both = [&](float second) {
    return [=, this](const Launch& launch) {
      count_into(stream, launch.view(0));
      stream.write(launch.view(1).buffer(), &second);
    };
  };
  EXPECT_EQ(
      call({{{100}, both(1)}, {{1}, both(2)}}, {{{output(), Use::write}, {output(1), Use::write}}}),
      'a');
  EXPECT_THAT(report().trials[1].detail, HasSubstr("of operand 1"));
}

TEST_F(Checking, ToleranceFollowsTheDtype) {
  EXPECT_TRUE(passes({1, 2, 3}, {1, 2, 3.0002F}));
  EXPECT_FALSE(passes({1, 2, 3}, {1, 2, 3.001F}));
  EXPECT_TRUE(passes({1, 2, 1e-9F}, {1, 2, -1e-5F})) << "a sum that cancels";
  EXPECT_FALSE(passes({1, 2, 1e30F}, {1.1F, 2, 1e30F})) << "one huge element excuses no other";
  EXPECT_FALSE(passes<double>({1, 2}, {1, 2.000001}));
  EXPECT_FALSE(passes<std::int32_t>({1'000'000}, {1'000'001}));
  EXPECT_TRUE(passes<std::uint16_t>({0x3f80}, {0x3f81}, DType::bf16));
  EXPECT_FALSE(passes<std::uint16_t>({0x3f80}, {0x3f83}, DType::bf16));
}

TEST_F(Checking, AMaskExcusesNoOrdinaryElement) {
  for (const float mask : {-1e9F, -1e4F, -3e38F}) {
    for (const std::size_t ordinary : {40'000, 1000, 10}) {
      Floats expected(100'000, mask);
      for (std::size_t i = 0; i < ordinary; ++i) expected[i] = 1 + static_cast<float>(i % 30);
      Floats actual = expected;
      actual[1] += 1e-5F;
      EXPECT_TRUE(passes(expected, actual)) << mask << ", " << ordinary;
      actual[1] += 0.01F;
      EXPECT_FALSE(passes(expected, actual)) << mask << ", " << ordinary;
    }
  }
  EXPECT_FALSE(passes({1, -1e9F, -1e9F}, {0, -1e9F, -1e9F}));
}

TEST_F(Checking, SizesThatSpanManyDecadesDoNotExcuseTheSmallest) {
  Floats expected(3000);
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = std::exp2(static_cast<float>(i) / 100);
  Floats actual = expected;
  actual[0] = 1.1F;
  EXPECT_FALSE(passes(expected, actual));
}

TEST_F(Checking, SumsInAnotherOrderPass) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::normal_distribution<float> normal;
  Floats terms(1024);
  for (const std::size_t size : {16, 100, 1000, 10'000}) {
    Floats forwards;
    Floats backwards;
    while (forwards.size() < size) {
      for (float& term : terms) term = normal(random);
      forwards.push_back(std::accumulate(terms.begin(), terms.end(), 0.0F));
      backwards.push_back(std::accumulate(terms.rbegin(), terms.rend(), 0.0F));
    }
    EXPECT_TRUE(passes(forwards, backwards)) << report().text();
  }
}

TEST_F(Checking, AnUpdateIsJudgedByItsChange) {
  const Floats stepped{1.00002F, 2.00002F};
  EXPECT_TRUE(update_passes({1, 2}, stepped, {std::nextafter(stepped[0], 2.0F), stepped[1]}));
  EXPECT_FALSE(update_passes({1, 2}, stepped, {1.00001F, 2.00001F}));
  EXPECT_TRUE(update_passes({1, 2}, {5, 6}, {5.0002F, 6}));
  EXPECT_FALSE(update_passes({1e9F, NAN}, {5, 6}, {5.01F, 6})) << "old content excuses nothing";
  EXPECT_TRUE(update_passes({1e9F, NAN}, {5, 6}, {5.0002F, 6.0002F}));

  clear();
  const View x = array({1, 2});
  EXPECT_EQ(call({{{100}, scales(1.00002F)}, {{1}, scales(1.00001F)}}, {{{x, Use::write}, {x}}}),
            'a');
}

TEST_F(Checking, AChangeOfOneStepCannotBeLeftOut) {
  using Bits = std::vector<std::uint16_t>;
  const Bits before{0x3f80, 0x3f80, 0x3f80};
  const Bits expected{0x3f81, 0x3f81, 0x3f90};
  EXPECT_TRUE(update_passes(before, expected, Bits{0x3f82, 0x3f81, 0x3f90}, DType::bf16));
  EXPECT_FALSE(update_passes(before, expected, Bits{0x3f80, 0x3f80, 0x3f90}, DType::bf16));
}

TEST_F(Checking, WorkInOneOutputDoesNotStandForAnother) {
  const auto step = [&](float rate) {
    const auto momentum_only = [&](const Launch& launch) { count_into(stream, launch.view(0)); };
    const auto whole = [&](const Launch& launch) {
      momentum_only(launch);
      const float weight = 1 - rate;
      stream.write(launch.view(1).buffer(), &weight);
    };
    return call({{{100}, whole}, {{1}, momentum_only}},
                {{{output(), Use::update}, {array({1}), Use::update}}});
  };
  EXPECT_EQ(step(0), 'a');
  EXPECT_THAT(report().text(), HasSubstr("put off: on this data"));
  EXPECT_THAT(report().reason, HasSubstr("operand 1"));
  for (const float rate : {1e-5F, 1e-7F}) {
    clear();
    EXPECT_EQ(step(rate), 'a');
    EXPECT_THAT(verdicts(), ElementsAre("reference", "wrong"));
  }
}

TEST_F(Checking, AnElementIsNumberedByRowsInAnyLayout) {
  const View out(output(6).buffer(), {2, 3}, {1, 2});
  call({{{100}}, {{1}, writes({1, 9, 3, 4, 5, 6})}}, writing(out));
  EXPECT_THAT(report().trials[1].detail, HasSubstr("element 3 of operand 0 is 9"));
}

TEST_F(Checking, AWriteToAnInputIsAnError) {
  // It shows in a checked run, in a timed one, and in one that throws. A second would undo it.
  for (const int faulty_run : {1, 2, 5, -1}) {
    clear();
    const View x = array(Floats(3 * kMiB, 1));
    const AnyBuffer last = x.buffer().slice(3 * kMiB - 1, 1);
    const auto negates = [&](const Launch& launch) {
      count_into(stream, launch.view(0));
      const auto run = std::ranges::count(launched, 'b');
      if (faulty_run == 5 ? run != 5 : run < faulty_run) return;
      const float negated = -read({last, {1}})[0];
      stream.write(last, &negated);
      if (faulty_run < 0) throw ValueError("too late");
    };
    EXPECT_THAT([&] { call({{{100}}, {{1}, negates}}, {{{output(), Use::write}, {x}}}); },
                fails_with<KernelError>("the candidate b of race changed operand 1"));
    EXPECT_THAT(cached_files(), IsEmpty());
  }
}

TEST_F(Checking, SoIsTheReferences) {
  const auto both = [&](const Launch& launch) {
    for (const Operand& operand : launch.operands) count_into(stream, operand.view);
  };
  EXPECT_THAT([&] { call({{{100}, both}, {{1}}}, {{{output(), Use::write}, {output()}}}); },
              fails_with<KernelError>("the candidate a of race changed operand 1"));
}

TEST_F(Checking, ThePolicySetsTolerances) {
  change(&Policy::relative_tolerance, 0.1);
  EXPECT_TRUE(passes({10}, {10.9F}));
  EXPECT_FALSE(passes({10}, {11.1F}));
  change(&Policy::relative_tolerance, 0.0);
  EXPECT_FALSE(passes({10}, {10.000001F}));
  change(&Policy::absolute_tolerance, 0.5);
  EXPECT_TRUE(passes({10}, {10.5F}));
  EXPECT_FALSE(passes({10}, {10.6F}));
}

TEST_F(Checking, NansAndInfinitiesMustMatch) {
  EXPECT_TRUE(passes({1, NAN, INFINITY}, {1, -NAN, INFINITY}));
  EXPECT_FALSE(passes({1, 2}, {1, NAN}));
  EXPECT_FALSE(passes({1, NAN}, {1, 2}));
  EXPECT_FALSE(passes({1, INFINITY}, {1, -INFINITY}));
}

TEST_F(Checking, DataThatProvesNothingPutsTheDecisionOff) {
  const std::vector<Runner> runners{{{100}, scales(2)}, {{1}, [](const Launch&) {}}};
  int explorations = 0;
  for (int i = 0; i < 63; ++i) {
    EXPECT_EQ(call(runners, {{{array({0, 0}), Use::update}}}), 'a');
    explorations += launched.size() > 1 ? 1 : 0;
  }
  EXPECT_EQ(explorations, 6);
  EXPECT_THAT(report().text(), HasSubstr("put off: on this data"));
  EXPECT_THAT(cached_files(), IsEmpty());
  call(runners, {{{array({1, 2}), Use::update}}});
  EXPECT_THAT(verdicts(), ElementsAre("reference", "wrong"));
}

TEST_F(Checking, ACandidateThatThrowsIsPassedOver) {
  const auto throws = [](const Launch&) { throw std::runtime_error("no such \xff instruction"); };
  EXPECT_EQ(call({{{100}}, {{1}, throws}, {{50}}}), 'c');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "failed", "won"));
  restart();
  EXPECT_THAT(report().trials[1].detail, HasSubstr("no such"));
}

TEST_F(Checking, AFaultThatACandidateDoesNotRepeatIsThrownByTheNextWait) {
  for (const int faults : {1000, 1}) {
    clear();
    int left = faults;
    const auto work = [&](const Launch& launch) {
      if (left-- > 0) throw KernelError("kernel elsewhere: an assertion failed");
      count_into(stream, launch.view(0));
    };
    EXPECT_EQ(call({{{100}}, {{1}, work}, {{50}}}), 'c');
    EXPECT_THAT(verdicts(), ElementsAre("reference", "failed", "won"));
    if (faults == 1) {
      EXPECT_THROW(device.synchronize(), KernelError);
    }
    EXPECT_NO_THROW(device.synchronize());
  }
}

TEST_F(Checking, TheReferencesErrorReachesTheCaller) {
  const View out = output();
  const auto throws = [](const Launch&) { throw ValueError("bad size"); };
  EXPECT_THAT([&] { call({{{100}, throws}, {{50}}}, writing(out)); }, fails_with("bad size"));
  EXPECT_THAT(read(out), testing::Each(-1));
  EXPECT_EQ(call(two), 'b');
}

TEST_F(Checking, ABrokenDeviceIsNotTakenForAFailedCandidate) {
  driver->faulty = "wild";
  EXPECT_THAT([&] { call({{{100}}, {{1}, [&](const Launch&) { run(stream, "wild"); }}}); },
              fails_with<DeviceError>("an illegal access"));
  EXPECT_THAT(reports(), IsEmpty());
}

}  // namespace
}  // namespace heddle::autotune
