#include <nlohmann/json.hpp>

#include "runtime/scripted.h"
#include "support/files.h"

namespace heddle {
namespace {

using Profiling = Scripted;

TEST_F(Profiling, SumsTheCallsAndTimeOfEachKernelInGraphsToo) {
  driver->has_graphs = true;
  const Graph graph = Graph::capture(stream, [&] {
    run(stream, "short", 1);
    run(stream, "long", 10);
  });
  const Profiler profiler(device);
  graph.launch(stream);
  run(other, "short", 3);
  stream.zero(ints());
  const Profile profile = profiler.stop();
  EXPECT_THAT(driver->overlaps, ElementsAre(false, false, false));
  graph.launch(stream);
  EXPECT_EQ(driver->replays, 1);

  using testing::FieldsAre;
  EXPECT_THAT(profile.kernels,
              ElementsAre(FieldsAre("long", 1, 10, 10, 10), FieldsAre("short", 2, 4, 1, 3),
                          FieldsAre("[zero]", 1, 0, 0, 0)));
  EXPECT_THAT(profile.spans, ElementsAre(FieldsAre(1, 0, 0, 1), FieldsAre(1, 1, 0, 3),
                                         FieldsAre(0, 0, 1, 10), FieldsAre(2, 0, 11, 0)));
  EXPECT_THAT(profile.table(),
              testing::ContainsRegex("calls.*\nlong +1 +10000.000 +71.4%.*\nshort +2 +4000.000"));
}

TEST_F(Profiling, KeepsEverySpanOfALongRun) {
  const Profiler profiler(device);
  const auto step = program();
  for (int i = 0; i < 10000; ++i) {
    launch(step, {}, {}, {});
    if (i % 3000 == 0) stream.synchronize();
  }
  const Profile profile = profiler.stop();
  EXPECT_THAT(profile.kernels, ElementsAre(testing::FieldsAre("step", 10000, 10000, 1, 1)));
  EXPECT_EQ(profile.spans.back().start, 9999);
}

TEST_F(Profiling, WritesATraceInWhichNamesStayText) {
  const std::string name = "a \"b\"\n\\";
  const Profiler profiler(device);
  run(stream, "first", 2);
  run(stream, name, 3);
  const Profile profile = profiler.stop();
  const test::TemporaryFolder folder;
  profile.save_trace(folder.path("trace.json"));
  const auto last =
      nlohmann::json::parse(std::ifstream(folder.path("trace.json")))["traceEvents"].back();
  EXPECT_TRUE(last["name"] == name && last["ph"] == "X" && last["ts"] == 2e6 && last["dur"] == 3e6)
      << last.dump();
  EXPECT_THROW(profile.save_trace(folder.path("absent/trace.json")), IoError);
}

TEST_F(Profiling, IsOneAtATimeAndEndsWithItsHandle) {
  {
    const Profiler first(device);
    EXPECT_THAT([&] { Profiler{device}; }, fails_with<ValueError>("has one already"));
    run(stream, "unreported");
  }
  const Profiler second(device);
  EXPECT_THAT(second.stop().kernels, testing::IsEmpty());
  EXPECT_THAT([&] { second.stop(); }, fails_with<ValueError>("stopped already"));
}

}  // namespace
}  // namespace heddle
