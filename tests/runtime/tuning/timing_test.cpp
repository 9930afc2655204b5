// Modes, and how a winner is found.
#include <cmath>

#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

using Modes = Tuned;
using Timing = Tuned;

TEST_F(Modes, TheDefaultOnlyReadsTheCache) {
  reset();
  EXPECT_EQ(mode(), Mode::cached);
  call(two);
  EXPECT_EQ(launched, "a");
  EXPECT_THAT(reports(), IsEmpty());
  EXPECT_TRUE(std::filesystem::is_empty(cache.path()));

  restart(Mode::explore);
  EXPECT_EQ(call(two), 'b');
  call(two);
  EXPECT_EQ(launched, "b");
  reset();
  call(two);
  EXPECT_EQ(launched, "b");
}

TEST_F(Modes, OffIgnoresDecisions) {
  call(two);
  set_mode(Mode::off);
  call(two);
  EXPECT_EQ(launched, "a");
}

TEST_F(Modes, ComeFromTheSetting) {
  for (const auto& [name, expected] :
       {std::pair{"off", Mode::off}, {"cached", Mode::cached}, {"explore", Mode::explore}}) {
    const test::ScopedVariable setting("HEDDLE_AUTOTUNE", name);
    reset();
    EXPECT_EQ(mode(), expected);
  }
  const test::ScopedVariable setting("HEDDLE_AUTOTUNE", "fast");
  reset();
  EXPECT_THAT([&] { call(two); }, fails_with("\"fast\" is not off, cached or explore"));
}

TEST_F(Modes, AnOperationIsInactiveUntilItHasAWinner) {
  const Operation operation("race", {{"a"}, {"b"}});
  EXPECT_TRUE(operation.active());
  call_of(operation, {{{100}}, {{100}}}, writing(output(3)));
  set_mode(Mode::cached);
  EXPECT_FALSE(operation.active());
  set_mode(Mode::explore);
  call_of(operation, two, writing(output(4)));
  set_mode(Mode::cached);
  EXPECT_TRUE(operation.active());
  EXPECT_FALSE(Operation("another", {{"a"}, {"b"}}).active());
  set_mode(Mode::off);
  EXPECT_FALSE(operation.active());
}

TEST_F(Modes, ACaptureUsesDecisionsAndMakesNone) {
  const View out = output();
  const std::vector<Runner> runners{{{100}}, {{50}, {}, 64}};
  Graph::capture(stream, [&] { call(runners, writing(out)); });
  EXPECT_EQ(launched, "a");
  EXPECT_THAT(reports(), IsEmpty());

  call(runners);
  const Graph graph = Graph::capture(stream, [&] { call(runners, writing(out)); });
  EXPECT_EQ(launched, "b");
  graph.launch(stream);
  EXPECT_THAT(read(out), ElementsAre(1, 2, 3, 4));
}

TEST_F(Modes, MisuseIsNamed) {
  EXPECT_THAT([] { Operation("sum", {}); }, fails_with("sum has no candidates"));
  EXPECT_THAT([] { Operation("", {{"a"}}); }, fails_with("not empty"));
  EXPECT_THAT([] { Operation("sum", {{"a\nb"}}); }, fails_with("printable ASCII"));
  EXPECT_THAT([] { Operation("sum", {{"a"}, {"a"}}); }, fails_with("two candidates named a"));
  EXPECT_THAT([&] { call(two, {{{output()}}}); }, fails_with("writes no operand"));
  EXPECT_THAT([&] { call({{{1}, {}, -1}}); }, fails_with("a workspace of -1 bytes"));
  EXPECT_THAT([&] { Operation("sum", {{"a"}}).run(stream, writing(output()), {}); },
              fails_with("no function"));
}

TEST_F(Timing, PairsAlternateAfterTheWarmUps) {
  const std::string checks = "aaabb";  // The reference's third run sizes the samples.
  set_policy({.warm_ups = 0, .pairs = 4, .budget_seconds = 1e9});
  call(two);
  EXPECT_EQ(launched, checks + "ab" + "ba" + "ab" + "ba" + "b");
  clear();
  set_policy({.warm_ups = 2, .pairs = 3, .budget_seconds = 1e9});
  call(two);
  EXPECT_EQ(launched, checks + "abab" + "ab" + "ba" + "ab" + "b");
}

TEST_F(Timing, AWinnerNeedsAMedianGainOfFivePercent) {
  EXPECT_EQ(call({{{1000}}, {{951}}, {{2000}}}), 'a');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "small_gain", "small_gain"));
  EXPECT_THAT(report().reason, HasSubstr("no other candidate gained 5%"));
  clear();
  EXPECT_EQ(call({{{1000}}, {{950}}}), 'b');
  clear();
  change(&Policy::min_gain, 0.6);
  EXPECT_EQ(call(two), 'a');
}

TEST_F(Timing, OneOddRunChangesNothing) {
  EXPECT_EQ(call({{{100}},
                  {{100, 100, 100, 100, 100, 100, 1, 100, 100}},
                  {{80, 80, 80, 80, 80, 80, 9000, 80, 80}}}),
            'c');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "small_gain", "won"));
}

TEST_F(Timing, AWinnerNeedsASmallSpread) {
  const std::vector<Runner> runners{{{100}}, {{40, 60, 80}}};
  EXPECT_EQ(call(runners), 'a');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "unsteady"));
  EXPECT_NEAR(report().trials[1].spread, 0.2, 1e-12);
  clear();
  change(&Policy::max_spread, 0.21);
  EXPECT_EQ(call(runners), 'b');
}

TEST_F(Timing, ADeviceThatWarmsUpMakesNoWinner) {
  std::int64_t seconds = 10'000;
  const Runner same{{1}, [&](const Launch& launch) {
                      count_into(stream, launch.view(0));
                      spend(seconds = seconds * 98 / 100);
                    }};
  EXPECT_EQ(call({same, same}), 'a');
  EXPECT_LT(std::abs(report().trials[1].gain), 0.021);
}

TEST_F(Timing, QuickRunsAreRepeatedWithinASample) {
  set_policy({.warm_ups = 0, .pairs = 3});
  EXPECT_EQ(call({{{0}}, {{0}}}), 'a');
  EXPECT_EQ(std::ranges::count(launched, 'b'), 2 + 3 * 64);
}

TEST_F(Timing, TheReportSaysWhatWasTriedAndWhyItWon) {
  Call some = writing(output());
  some.attributes = {7};
  some.suits = [](std::size_t candidate) { return candidate != 4; };
  EXPECT_EQ(call({{{10}}, {{8}}, {{5}}, {{1}, writes({1, 2, 9, 4})}, {{1}}}, some), 'c');
  EXPECT_EQ(report().text(),
            "race: write f32[4] strides [1]; attributes [7]\n"
            "  runs c: it gained 50.0% in the median of 9 pairs, with a spread of 0.0%\n"
            "    a  reference\n"
            "    b  beaten      8000000.0 us against 10000000.0 us, gain 20.0%, spread 0.0%\n"
            "    c  won         5000000.0 us against 10000000.0 us, gain 50.0%, spread 0.0%\n"
            "    d  wrong      element 2 of operand 0 is 9, and the reference's is 3\n"
            "    e  unsuited\n");
  EXPECT_EQ(launched.find('e'), std::string::npos);
}

TEST_F(Timing, ThePolicyBoundsTheCandidates) {
  change(&Policy::max_candidates, 1);
  Call some = writing(output());
  some.suits = [](std::size_t candidate) { return candidate != 1; };
  EXPECT_EQ(call({{{100}}, {{90}}, {{80}}, {{70}}}, some), 'c');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "unsuited", "won", "not_tried"));
  clear();
  change(&Policy::max_candidates, 0);
  call(two);
  EXPECT_EQ(launched, "a");
  EXPECT_EQ(report().reason, "no other candidate was timed");
}

TEST_F(Timing, ThePolicyBoundsTheTime) {
  // The reference's checks take 30 s and b's whole trial 175 s, so c is stopped among its pairs.
  change(&Policy::budget_seconds, 260);
  const Event start = stream.record();
  EXPECT_EQ(call({{{10}}, {{5}}, {{1}}, {{1}}}), 'b');
  EXPECT_LE(stream.record().seconds_since(start), 260 + 11 + 5);
  EXPECT_THAT(verdicts(), ElementsAre("reference", "won", "not_tried", "not_tried"));
  EXPECT_EQ(report().trials[2].detail, "the budget of 260 s ran out");
  EXPECT_EQ(launched.find('d'), std::string::npos);
}

TEST_F(Timing, NothingIsDecidedWhereNothingWasTimed) {
  change(&Policy::budget_seconds, 0);
  EXPECT_EQ(call(two), 'a');
  EXPECT_THAT(report().reason, HasSubstr("the time ran out"));
  EXPECT_THAT(cached_files(), IsEmpty());
}

TEST_F(Timing, TheBudgetStopsChecksAndWarmUpsToo) {
  const std::pair<double, const char*> cases[] = {
      {0, "a"}, {50, "aa"}, {150, "aaa"}, {320, "aaaba"}, {450, "aaabbaba"}};
  for (const auto& [budget, expected] : cases) {
    clear();
    change(&Policy::budget_seconds, budget);
    call(two);
    EXPECT_EQ(launched, expected);
    EXPECT_THAT(report().text(), HasSubstr("put off: the time ran out"));
  }
}

TEST_F(Timing, ATimeIsShownBesideTheReferencesInTheSamePairs) {
  // The device is four times slower from the second candidate on.
  const auto slows = [&](const Launch& launch) {
    count_into(stream, launch.view(0));
    if (launched.find('c') != std::string::npos) spend(30);
  };
  call({{{10}, slows}, {{11}}, {{20}}});
  EXPECT_THAT(report().text(), HasSubstr("11000000.0 us against 10000000.0 us, gain -10.0%"));
  EXPECT_THAT(report().text(), HasSubstr("20000000.0 us against 40000000.0 us, gain 50.0%"));
}

TEST_F(Timing, APolicyOutOfRangeIsRefusedWhole) {
  const std::pair<Policy, const char*> cases[] = {
      {{.warm_ups = -1}, "warm_ups"},
      {{.pairs = 2}, "pairs must be 3 or more, not 2"},
      {{.max_candidates = -1}, "max_candidates"},
      {{.budget_seconds = NAN}, "budget_seconds"},
      {{.max_workspace_bytes = -1}, "max_workspace_bytes"},
      {{.min_gain = 5}, "such as 0.05"},
      {{.max_spread = -1}, "max_spread"},
      {{.relative_tolerance = -1}, "relative_tolerance"},
      {{.absolute_tolerance = NAN}, "absolute_tolerance"},
      {{.absolute_tolerance = INFINITY}, "must be finite"},
      {{.expiry_seconds = -1}, "expiry_seconds"}};
  for (const auto& one : cases)
    EXPECT_THAT([&] { set_policy(one.first); }, fails_with<ValueError>(one.second));
  EXPECT_EQ(policy().budget_seconds, 1e9);
}

}  // namespace
}  // namespace heddle::autotune
