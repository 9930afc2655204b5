// The cache of decisions, and files of them.
#include <sys/stat.h>

#include "base/files.h"
#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

// Every later release must load this.
constexpr std::string_view kFirstFormat =
    R"({"format": "heddle-tuning", "version": 1, "decisions": [
 {"operation": "sum", "device": "a loom", "build": "0.1.0+0", "call": "write f32[4] strides [1]",
  "winner": "b", "reason": "quick", "decided_at": 1700000000,
  "relative_tolerance": null, "absolute_tolerance": 0, "trials": [
  {"name": "a", "revision": 1, "verdict": "reference", "detail": "", "pairs": 9, "seconds": 2,
   "reference_seconds": 0, "gain": 0, "spread": 0},
  {"name": "b", "revision": 3, "verdict": "won", "detail": "", "pairs": 9, "seconds": 1,
   "reference_seconds": 2, "gain": 0.5, "spread": 0.01}]}]})";

std::string edited_file(std::string_view from, std::string_view to) {
  std::string text(kFirstFormat);
  return text.replace(text.find(from), from.size(), to);
}

using Stored = Tuned;

TEST_F(Stored, AFileCarriesDecisionsToALikeMachine) {
  call(two);
  const std::string text = report().text();
  const std::string file = folder.path("shipped.json");
  save(file);
  clear();
  restart();
  EXPECT_EQ(call(two), 'a');
  EXPECT_THAT(load(file), SizeIs(1));
  EXPECT_EQ(call(two), 'b');
  EXPECT_EQ(report().text(), text);
  EXPECT_THAT(cached_files(), IsEmpty());

  const test::ScopedVariable setting("HEDDLE_TUNING_FILE", file);
  restart();
  EXPECT_EQ(call(two), 'b');
}

TEST_F(Stored, AFileGoesBeforeTheCache) {
  call(two);
  const std::string file = folder.path("shipped.json");
  save(file);
  clear();
  EXPECT_EQ(call({{{50}}, {{100}}}), 'a');
  restart();
  load(file);
  EXPECT_EQ(call(two), 'b');
  const test::ScopedVariable setting("HEDDLE_TUNING_FILE", file);
  restart();
  EXPECT_EQ(call(two), 'b');
}

TEST_F(Stored, TheFirstFormatLoads) {
  const Report loaded = load(folder.write("first.json", kFirstFormat)).at(0);
  EXPECT_EQ(loaded.winner, "b");
  EXPECT_EQ(loaded.decided_at, 1700000000);
  EXPECT_EQ(loaded.trials.at(1).candidate.revision, 3);
  EXPECT_EQ(loaded.trials.at(1).gain, 0.5);
  EXPECT_THAT(load(folder.write("marked.json", "\xef\xbb\xbf" + edited_file("\n", "\r\n"))),
              SizeIs(1));
}

TEST_F(Stored, ABadFileIsNamedAndAddsNothing) {
  const auto loading = [&](const std::string& content) {
    return [this, content] { load(folder.write("bad.json", content)); };
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "bad.json is damaged or is not a tuning file: it is not JSON"},
      {std::string(kFirstFormat.substr(0, 200)), "it is not JSON"},
      {std::string(100'000, '[') + std::string(100'000, ']'), "\"format\" is missing"},
      {edited_file("heddle-tuning", "other"), "\"format\" is not"},
      {edited_file("\"version\": 1", "\"version\": 0"), "no format version 0"},
      {edited_file("]}]}", "]}, 5]}"), "in decision 2, \"operation\" is missing"},
      {edited_file("\"revision\": 3", "\"revision\": 99999999999"), "\"revision\" is out of range"},
      {edited_file("null", "\"any\""), "\"relative_tolerance\" is missing or is not a number"},
      {edited_file("0.5", "1e999"), "a number is out of range"},
      {edited_file("\"won\"", "\"lost\""), "\"lost\" is not a verdict"},
      {edited_file("\"won\"", "\"wrong\""), "the winner \"b\" is neither"},
      {edited_file("\"winner\": \"b\"", "\"winner\": \"z\""), "the winner \"z\" is neither"}};
  for (const auto& [content, message] : cases)
    EXPECT_THAT(loading(content), fails_with<ValueError>(message));
  EXPECT_THAT(loading(edited_file("\"version\": 1", "\"version\": 2")),
              fails_with<UnsupportedError>("has format version 2"));
  std::filesystem::resize_file(folder.path("bad.json"), 65 * kMiB);
  EXPECT_THAT([&] { load(folder.path("bad.json")); }, fails_with("the limit is"));
  EXPECT_THAT([&] { load(folder.path("absent")); }, fails_with<IoError>("absent"));
  EXPECT_THAT([&] { load(folder.path()); }, fails_with<IoError>("directory"));
  EXPECT_THAT(reports(), IsEmpty());

  const test::ScopedVariable setting("HEDDLE_TUNING_FILE", folder.path("absent"));
  restart();
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT([&] { call(two); }, fails_with<IoError>("HEDDLE_TUNING_FILE"));
}

TEST_F(Stored, AFailedSaveKeepsTheOldFile) {
  const std::string file = folder.write("kept.json", kFirstFormat);
  std::vector<Report> decisions = load(file);
  decisions[0].winner = "z";
  EXPECT_THAT([&] { save(file, decisions); }, fails_with("the winner \"z\""));
  EXPECT_EQ(read_file(file), kFirstFormat);
  EXPECT_THAT([&] { save(folder.path("no/such")); }, fails_with<IoError>("no/such"));
}

TEST_F(Stored, WhatIsTooLargeToLoadIsNotSaved) {
  const std::string file = folder.write("kept.json", kFirstFormat);
  std::vector<Report> decisions = load(file);
  decisions[0].reason.assign(64 * kMiB, 'x');
  EXPECT_THAT([&] { save(file, decisions); }, fails_with<ValueError>("the limit is 67108864"));
  EXPECT_EQ(std::filesystem::file_size(file), kFirstFormat.size());
}

TEST_F(Stored, SavingFollowsALinkAndReplacesOnlyAFile) {
  call(two);
  std::filesystem::create_symlink(folder.write("real.json", ""), folder.path("link.json"));
  save(folder.path("link.json"));
  EXPECT_THAT(load(folder.path("real.json")), SizeIs(1));
  ASSERT_EQ(mkfifo(folder.path("pipe").c_str(), S_IRWXU), 0);
  EXPECT_THAT([&] { save(folder.path("pipe")); }, fails_with<IoError>("name a file"));
  EXPECT_THAT([&] { load(folder.path("pipe")); }, fails_with("not a regular file"));
}

TEST_F(Stored, ADamagedDecisionCostsOnlyItself) {
  call(two, writing(output(3)));
  const std::string file = cached_files().at(0);
  const std::string whole = read_file(file);
  call(two);
  std::string for_another_call = whole;
  for_another_call.replace(whole.find("f32[3]"), 6, "f32[5]");
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() / 2),
                                     std::string(whole.size(), '\0'), for_another_call}) {
    write_file_atomically(file, damaged);
    restart();
    EXPECT_EQ(call(two, writing(output(3))), 'a');
    EXPECT_EQ(call(two, writing(output(5))), 'a');
    EXPECT_EQ(call(two), 'b');
  }
  set_mode(Mode::explore);
  call(two, writing(output(3)));
  restart();
  EXPECT_EQ(call(two, writing(output(3))), 'b');
}

TEST_F(Stored, NoChangedByteMakesAWrongCandidateRun) {
  const std::vector<Runner> runners{{{100}}, {{50}}, {{1}, writes({9, 9, 9, 9})}};
  call(runners);
  const std::string file = cached_files().at(0);
  const std::string whole = read_file(file);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    if (whole[i] == ' ') continue;
    std::string damaged = whole;
    damaged[i] ^= 1;  // Which turns a "b" into a "c".
    std::ofstream(file, std::ios::binary) << damaged;
    restart();
    ASSERT_NE(call(runners), 'c') << damaged;
  }
}

TEST_F(Stored, WithoutACacheDecisionsLastForTheProcess) {
  const test::ScopedVariable root("HEDDLE_CACHE_DIR", folder.write("a file", "") + "/cache");
  restart(Mode::explore);
  call(two);
  call(two);
  EXPECT_EQ(launched, "b");
}

TEST_F(Stored, TheFolderIsPrivate) {
  namespace fs = std::filesystem;
  call(two);
  EXPECT_EQ(fs::status(cache.path("tuning")).permissions(), fs::perms::owner_all);
  fs::permissions(cache.path("tuning"), fs::perms::all);
  restart();
  EXPECT_EQ(call(two), 'a');
}

TEST_F(Stored, ClearRemovesDecisionsAndNothingElse) {
  call(two);
  cache.write("tuning/" + std::string(32, 'a') + ".0.0.1+0.json", kFirstFormat);
  const std::string notes = cache.write("tuning/piano.json", "mine");
  clear();
  EXPECT_THAT(reports(), IsEmpty());
  EXPECT_THAT(cached_files(), ElementsAre(notes));
}

TEST_F(Stored, ADecisionMadeUnderLooserTolerancesCountsAsAbsent) {
  const auto serves = [&](Policy then, const Policy& now) {
    clear();
    restart(Mode::explore);
    then.budget_seconds = 1e9;
    set_policy(then);
    call(two);
    set_mode(Mode::cached);
    set_policy(now);
    const char here = call(two);
    restart();
    set_policy(now);
    EXPECT_EQ(call(two), here);
    return here == 'b';
  };
  EXPECT_FALSE(serves({.relative_tolerance = 0.3}, {.relative_tolerance = 0}));
  EXPECT_FALSE(serves({.relative_tolerance = 1e-3}, {}));
  EXPECT_FALSE(serves({}, {.relative_tolerance = 1e-5}));
  EXPECT_FALSE(serves({.absolute_tolerance = 1e-9}, {}));
  EXPECT_TRUE(serves({.relative_tolerance = 1e-5}, {}));
  EXPECT_TRUE(serves({}, {.relative_tolerance = 1e-3, .absolute_tolerance = 1}));
}

TEST_F(Stored, ALooserDecisionIsMadeAgainAndHidesNoOther) {
  const std::vector<Runner> runners{{{100}}, {{50}}, {{1}, writes({1, 2, 3, 4.5})}};
  change(&Policy::relative_tolerance, 0.3);
  EXPECT_EQ(call(runners), 'c');
  save(folder.path("loose.json"));
  restart(Mode::explore);
  EXPECT_EQ(call(runners), 'b');
  restart();
  load(folder.path("loose.json"));
  EXPECT_EQ(call(runners), 'b');
}

TEST_F(Stored, ACallReadsNoDecisionButItsOwn) {
  call(two, writing(output(3)));
  const std::string file = cached_files().at(0);
  const std::string whole = read_file(file);
  call(two);
  // Had the first call read this one too, it would have found it damaged.
  write_file_atomically(file, "");
  restart();
  EXPECT_EQ(call(two), 'b');
  write_file_atomically(file, whole);
  EXPECT_EQ(call(two, writing(output(3))), 'b');
}

TEST_F(Stored, AnOperationIsActiveWhileTheCacheHasAWinnerForIt) {
  const auto active_after = [&](const std::vector<Runner>& runners) {
    restart(Mode::explore);
    change(&Policy::expiry_seconds, 0);
    call(runners);
    restart();
    EXPECT_THAT(cached_files(), SizeIs(1));
    EXPECT_FALSE(Operation("another", {{"a"}, {"b"}}).active());
    return Operation("race", {{"a"}, {"b"}}).active();
  };
  EXPECT_FALSE(active_after({{{50}}, {{100}}}));
  EXPECT_TRUE(active_after(two));
  EXPECT_FALSE(active_after({{{50}}, {{100}}}));
}

TEST_F(Stored, ADecisionExpires) {
  constexpr int kDay = 24 * 60 * 60;
  call(two);
  Report old = report();
  old.decided_at -= std::int64_t{2} * kDay;
  save(cached_files().at(0), {old});
  restart();
  change(&Policy::expiry_seconds, 3 * kDay);
  EXPECT_EQ(call(two), 'b');
  change(&Policy::expiry_seconds, kDay);
  EXPECT_EQ(call(two), 'a');
  set_mode(Mode::explore);
  EXPECT_EQ(call(two), 'b');
  EXPECT_GT(report().decided_at, old.decided_at + kDay);
}

}  // namespace
}  // namespace heddle::autotune
