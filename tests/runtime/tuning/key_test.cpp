// A decision serves exactly the calls that have its key.
#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

class Key : public Tuned {
 protected:
  Key() {
    call_of(operation, two, decided);
    set_mode(Mode::cached);
  }

  bool serves(const Call& other) { return call_of(operation, two, other) == 'b'; }

  bool serves_on(const Device& other) {
    std::size_t ran = 0;
    const auto view = [&] { return View(other.allocate<float>(6), {2, 3}); };
    operation.run(other.stream(), {{{view(), Use::write}, {view()}, {}}, {7}},
                  [&](const Launch& launch) { ran = launch.candidate; });
    EXPECT_EQ(report().applies_to(other), ran == 1);
    return ran == 1;
  }

  Call with(std::size_t index, Operand operand) const {
    Call changed = decided;
    changed.operands.at(index) = std::move(operand);
    return changed;
  }

  AnyBuffer memory(DType dtype = DType::f32) const { return stream.allocate(dtype, 64); }

  const Operation operation{"race", {{"a"}, {"b"}}};
  const Call decided{{{{memory(), {2, 3}}, Use::write}, {{memory(), {2, 3}}}, {}}, {7}};
};

TEST_F(Key, HoldsTheOperationAndItsCandidatesRevisions) {
  const std::vector<Runner> three{{{100}}, {{50}}, {{50}}};
  EXPECT_EQ(call_of({"race", {{"a"}, {"b"}}}, three, decided), 'b');
  EXPECT_EQ(call_of({"chase", {{"a"}, {"b"}}}, three, decided), 'a');
  EXPECT_EQ(call_of({"race", {{"a", 2}, {"b"}}}, three, decided), 'a');
  EXPECT_EQ(call_of({"race", {{"a"}, {"b", 2}}}, three, decided), 'a');
  EXPECT_EQ(call_of({"race", {{"b"}, {"a"}}}, three, decided), 'a');
  EXPECT_EQ(call_of({"race", {{"a"}, {"b"}, {"c"}}}, three, decided), 'a');
}

TEST_F(Key, HoldsShapesStridesAndDtypesButNoAddress) {
  EXPECT_TRUE(serves(with(1, {{memory(), {2, 3}}})));
  EXPECT_FALSE(serves(with(1, {{memory(), {4, 3}}})));
  EXPECT_FALSE(serves(with(1, {{memory(), {2, 3}, {4, 1}}})));
  EXPECT_FALSE(serves(with(1, {{memory(DType::i32), {2, 3}}})));
  EXPECT_FALSE(serves(with(0, {{memory(), {4, 3}}, Use::write})));
}

TEST_F(Key, HoldsAlignmentOverlapsUsesAndAttributes) {
  EXPECT_TRUE(serves(with(1, {{memory().slice(4, 6), {2, 3}}})));
  EXPECT_FALSE(serves(with(1, {{memory().slice(1, 6), {2, 3}}})));
  EXPECT_FALSE(serves(with(1, {decided.operands[0].view})));
  EXPECT_FALSE(serves(with(0, {decided.operands[0].view, Use::update})));
  EXPECT_FALSE(serves(with(2, {{memory(), {1}}})));
  EXPECT_FALSE(serves({decided.operands, {8}}));
  EXPECT_FALSE(serves({decided.operands, {}}));
}

TEST_F(Key, LetsARangeOfSizesShareADecisionThatSuitsThem) {
  Call smaller = with(1, {{memory(), {1, 3}}, Use::read, Shape{2, 3}});
  EXPECT_TRUE(serves(smaller));
  smaller.suits = [](std::size_t) { return false; };
  EXPECT_FALSE(serves(smaller));
}

TEST_F(Key, HoldsTheDeviceAndItsDriver) {
  struct Upgraded : test::ScriptedDriver {
    std::string description() const override { return "scripted, driver 2"; }
  };
  const auto like = [] { return std::make_unique<test::ScriptedDriver>(); };
  EXPECT_TRUE(serves_on(runtime::open_device("twin", like())));
  EXPECT_FALSE(serves_on(runtime::open_device("scripted", like(), "dependent_launch")));
  EXPECT_FALSE(serves_on(runtime::open_device("scripted", std::make_unique<Upgraded>())));
}

TEST_F(Key, HoldsTheBuild) {
  Report older = report();
  EXPECT_THAT(older.build, testing::MatchesRegex("[0-9.]+\\+[0-9a-f]{12}"));
  older.build = "0.0.1+0123456789ab";
  save(folder.path("older.json"), {older});
  clear();
  EXPECT_FALSE(load(folder.path("older.json")).at(0).applies_to(device));
  EXPECT_FALSE(serves(decided));
}

}  // namespace
}  // namespace heddle::autotune
