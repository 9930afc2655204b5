// Candidates whose kernels cannot be compiled.
#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

class Compiling : public Tuned {
 protected:
  struct Refusing : test::ScriptedDriver {
    std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                   runtime::KernelCache& cache) override {
      if (refusal) std::rethrow_exception(refusal);
      return ScriptedDriver::compile(kernel, cache);
    }
    std::exception_ptr refusal;
  };

  template <class Refusal>
  void refuse() {
    compiler->refusal = std::make_exception_ptr(Refusal("no compiler"));
  }

  Refusing* compiler = new Refusing;
  const Device compiling = runtime::open_device("scripted", std::unique_ptr<Refusing>(compiler));
  /// "c" is the quickest, and compiles a kernel.
  const std::vector<Runner> runners{{{100}}, {{50}}, {{1}, [this](const Launch& launch) {
                                                        runtime::compile(compiling, {"quick"});
                                                        count_into(stream, launch.view(0));
                                                      }}};
};

TEST_F(Compiling, AFailurePutsTheDecisionOff) {
  refuse<DeviceError>();
  EXPECT_EQ(call(runners), 'a');
  EXPECT_THAT(report().text(), HasSubstr("put off: c could not be compiled"));
  EXPECT_THAT(report().trials[2].detail, HasSubstr("no compiler"));
  refuse<IoError>();
  EXPECT_EQ(call(runners), 'a');
  EXPECT_THAT(cached_files(), IsEmpty());
  compiler->refusal = nullptr;
  restart(Mode::explore);
  EXPECT_EQ(call(runners), 'c');
}

TEST_F(Compiling, WhatTheDeviceCanNeverRunDoesNot) {
  refuse<UnsupportedError>();
  EXPECT_EQ(call(runners), 'b');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "won", "failed"));
}

TEST_F(Compiling, AWinnersFailureNamesItsDecisionAndTheWayOut) {
  call(runners);
  restart();
  refuse<DeviceError>();
  for (const char* part : {"no compiler", "runs c for race (write f32[4]", "HEDDLE_AUTOTUNE=off"})
    EXPECT_THAT([&] { call(runners); }, fails_with<DeviceError>(part));
  set_mode(Mode::off);
  EXPECT_EQ(call(runners), 'a');
}

}  // namespace
}  // namespace heddle::autotune
