// What `heddle tune` does, on a computation whose times and results are chosen.
#include "runtime/tuning/calibrate.h"

#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

class Calibrating : public Tuned {
 protected:
  /// Three steps. In each, "b" is quicker and within tolerance, but its first result is off by that
  /// step's error. The token is whether their sum passes a threshold.
  Ints generate(const Floats& errors) {
    double sum = 0;
    ran.clear();
    for (const float error : errors) {
      const View out = output(1);
      Call step = writing(out);
      step.attributes = {std::ssize(ran)};
      ran += call({{{100}, writes({1})}, {{50}, writes({1 + error})}}, step);
      sum += read(out)[0];
    }
    return {sum > 3 + 5e-5 ? 1 : 0};
  }

  /// Which candidates a later process runs.
  std::string after_calibrating(const Floats& errors) {
    calibration = calibrate([&] { generate(errors); },
                            [&] {
                              EXPECT_THAT(cached_files(), IsEmpty());
                              return generate(errors);
                            });
    restart();
    EXPECT_THAT(generate(errors), ElementsAre(0));
    return ran;
  }

  Calibration calibration;
  std::string ran;
};

TEST_F(Calibrating, KeepsWinnersThatChangeNothing) {
  set_mode(Mode::off);
  EXPECT_EQ(after_calibrating({1e-5F, 0, 1e-5F}), "bbb");
  EXPECT_TRUE(calibration.cached);
}

TEST_F(Calibrating, WithdrawsAWinnerThatChangesTheWhole) {
  EXPECT_EQ(after_calibrating({0, 8e-5F, 0}), "bab");
  EXPECT_EQ(calibration.reports.at(1).trials.at(1).verdict, Verdict::changed_results);
}

TEST_F(Calibrating, WithdrawsOneOfTwoThatChangeItTogether) {
  EXPECT_EQ(after_calibrating({3e-5F, 0, 3e-5F}), "bba");
}

TEST_F(Calibrating, WhereNothingIsTimedEarlierWinnersStay) {
  call(two);
  const auto throws = [](const Launch&) { throw ValueError("not today"); };
  calibrate([&] { call({{{100}}, {{50}, throws}}); }, [] { return Ints(); });
  restart();
  EXPECT_EQ(call(two), 'b');
}

TEST_F(Calibrating, AFailureStoresNothingAndRestoresTheMode) {
  set_mode(Mode::off);
  EXPECT_THAT([&] { calibrate([&] { call(two); }, []() -> Ints { throw ValueError("NaN"); }); },
              fails_with("NaN"));
  EXPECT_EQ(mode(), Mode::off);
  EXPECT_THAT(reports(), IsEmpty());
}

}  // namespace
}  // namespace heddle::autotune
