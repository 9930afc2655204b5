// An operation whose candidates take the times, and give the results, that a test chooses.
#pragma once

#include <heddle/runtime/autotune.h>

#include "runtime/scripted.h"
#include "support/files.h"

namespace heddle::autotune {

using Floats = std::vector<float>;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

struct Runner {
  /// Of its runs, in turn and round again.
  std::vector<std::int64_t> seconds;
  /// By default it writes 1, 2, 3 and so on to the first operand's whole buffer.
  std::function<void(const Launch&)> work = {};
  std::int64_t workspace_bytes = 0;
};

class Tuned : public Scripted {
 protected:
  Tuned() { restart(Mode::explore); }
  ~Tuned() override { reset(); }

  /// As a new process would begin, but with time for launches that take seconds.
  static void restart(Mode mode = Mode::cached) {
    reset();
    set_mode(mode);
    set_policy({.budget_seconds = 1e9});
  }

  template <class Field, class Value>
  static void change(Field Policy::* field, Value value) {
    Policy changed = policy();
    changed.*field = value;
    set_policy(changed);
  }

  View array(const Floats& values) const { return {device.upload(values), {std::ssize(values)}}; }
  View output(std::int64_t size = 4) const { return array(Floats(size, -1)); }
  Call writing(const View& view) const { return {{{view, Use::write}}}; }

  Floats read(const View& view) const {
    Floats values(view.buffer().size());
    stream.read(values.data(), view.buffer());
    return values;
  }

  template <class T = float>
  std::function<void(const Launch&)> writes(const std::vector<T>& values) const {
    return
        [=, this](const Launch& launch) { stream.write(launch.view(0).buffer(), values.data()); };
  }

  /// Runs the call with candidates named "a", "b" and so on, and gives the last one launched.
  char call(const std::vector<Runner>& runners, Call call) {
    std::vector<Candidate> candidates;
    for (char letter = 'a'; candidates.size() < runners.size(); ++letter)
      candidates.push_back({std::string(1, letter)});
    return call_of({"race", candidates}, runners, std::move(call));
  }
  char call(const std::vector<Runner>& runners) { return call(runners, writing(output())); }

  char call_of(const Operation& operation, const std::vector<Runner>& runners, Call call) {
    launched.clear();
    call.workspace_bytes = [&](std::size_t i) { return runners.at(i).workspace_bytes; };
    operation.run(stream, call, [&](const Launch& launch) {
      const Runner& runner = runners.at(launch.candidate);
      const char letter = static_cast<char>('a' + launch.candidate);
      const std::size_t earlier = std::ranges::count(launched, letter);
      launched += letter;
      runner.work ? runner.work(launch) : count_into(stream, launch.view(0));
      spend(runner.seconds[earlier % runner.seconds.size()]);
    });
    return launched.back();
  }

  void spend(std::int64_t seconds) const {
    const runtime::LaunchArgument none[] = {AnyBuffer(), AnyBuffer(), AnyBuffer()};
    runtime::launch(stream, idle_, {seconds, 1, 1}, 0, none);
  }

  static void count_into(const Stream& on, const View& view) {
    Floats values(view.buffer().bytes() / 4 + 1);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i + 1);
    on.write(view.buffer(), values.data());
  }

  static Report report() {
    const std::vector<Report> all = reports();
    EXPECT_THAT(all, SizeIs(1));
    return all.at(0);
  }

  static std::vector<std::string_view> verdicts() {
    std::vector<std::string_view> names;
    for (const Trial& trial : report().trials) names.push_back(to_string(trial.verdict));
    return names;
  }

  std::vector<std::string> cached_files() const {
    std::vector<std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(cache.path())) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

  /// "b" takes half the time.
  const std::vector<Runner> two{{{100}}, {{50}}};
  /// The candidates that the latest call launched, in order.
  std::string launched;
  const test::TemporaryFolder cache;
  const test::TemporaryFolder folder;

 private:
  const test::ScopedVariable root_{"HEDDLE_CACHE_DIR", cache.path()};
  const test::ScopedVariable mode_{"HEDDLE_AUTOTUNE", std::nullopt};
  const test::ScopedVariable file_{"HEDDLE_TUNING_FILE", std::nullopt};
  const std::shared_ptr<const runtime::Program> idle_ = program(false);
};

}  // namespace heddle::autotune
