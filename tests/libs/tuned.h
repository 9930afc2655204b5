// Runs a library's test with each of the autotuner's candidates.
#pragma once

#include <heddle/runtime/autotune.h>

#include <map>
#include <ranges>

#include "libs/harness.h"
#include "support/files.h"

namespace heddle::test {

template <class Base = LibraryTest>
class TuningTest : public Base {
 protected:
  ~TuningTest() override { autotune::reset(); }

  /// The decisions that exploring `work` makes. They stay out of the user's cache.
  static std::vector<autotune::Report> explored(const std::function<void()>& work,
                                                const autotune::Policy& policy) {
    const TemporaryFolder cache;
    const ScopedVariable root("HEDDLE_CACHE_DIR", cache.path());
    const ScopedVariable no_file("HEDDLE_TUNING_FILE", std::nullopt);
    autotune::reset();
    autotune::set_policy(policy);
    autotune::set_mode(autotune::Mode::explore);
    work();
    autotune::set_mode(autotune::Mode::cached);
    return autotune::reports();
  }

  static void impose(autotune::Report decision, std::size_t candidate) {
    decision.winner = decision.trials[candidate].candidate.name;
    decision.trials[candidate].verdict = autotune::Verdict::won;
    const TemporaryFolder folder;
    autotune::save(folder.path("decision.json"), {decision});
    autotune::load(folder.path("decision.json"));
  }

  /// Runs `work` untuned, and then with each candidate that suits it and has that prefix as the
  /// winner.
  void with_each_candidate(const std::function<void()>& work, std::string_view prefix = "") {
    autotune::set_mode(autotune::Mode::off);
    work();
    for (const autotune::Report& decision : explored(work, {.max_candidates = 0})) {
      for (std::size_t i = 1; i < decision.trials.size(); ++i) {
        if (!decision.trials[i].candidate.name.starts_with(prefix)) continue;
        const std::string name = decision.operation + " " + decision.trials[i].candidate.name;
        has_run.try_emplace(name, false);
        if (decision.trials[i].verdict == autotune::Verdict::unsuited) continue;
        // A compiler has nothing new to say of a candidate's second shape.
        if (std::exchange(has_run[name], true) && !this->runs()) continue;
        SCOPED_TRACE(name);
        impose(decision, i);
        work();
      }
    }
  }

  /// Which ones differ from the default on `cpu` depends on the host's cores and caches, and on
  /// older GPUs some lack the shared memory.
  void expect_all_have_run() const {
    EXPECT_THAT(has_run, testing::Contains(testing::Pair(testing::_, true)));
    if (this->GetParam().starts_with("check")) {
      EXPECT_THAT(has_run, testing::Each(testing::Pair(testing::_, true)));
    }
  }

  /// For a single shape, where one of an operation's tilings is its default.
  void expect_all_others_have_run(int operations = 1) const {
    const auto idle = std::ranges::count(has_run | std::views::values, false);
    EXPECT_LT(idle, std::ssize(has_run));
    EXPECT_TRUE(idle <= operations || !this->GetParam().starts_with("check")) << idle;
  }

  std::map<std::string, bool> has_run;
};

}  // namespace heddle::test
