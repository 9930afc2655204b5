#include "samples.h"

namespace heddle::data {
namespace {

std::vector<Sample> under_x(const List& values) {
  std::vector<Sample> samples;
  for (const Value& value : values) samples.push_back({{"x", value}});
  return samples;
}

TEST(Collation, JoinsFieldsByName) {
  const Batch batch = default_collate(
      {{{"n", 1}, {"r", 1}, {"b", true}, {"s", "a"}, {"in", {{"ids", List{1, 2}}}}},
       {{"in", {{"ids", List{3, 4}}}}, {"s", Value()}, {"b", false}, {"r", 0.5}, {"n", 2}}});
  EXPECT_EQ(batch["n"].tensor().dtype(), DType::i64);
  EXPECT_EQ(batch["b"].tensor().dtype(), DType::boolean);
  EXPECT_EQ(batch["r"].tensor().to_vector<double>(), (std::vector{1.0, 0.5}));
  EXPECT_TRUE(batch["s"][0].text() == "a" && batch["s"][1].is_null());
  EXPECT_EQ(batch["in"]["ids"].tensor().shape(), (Shape{2, 2}));
  EXPECT_EQ(integers(batch["in"]["ids"]), (Integers{1, 2, 3, 4}));
}

TEST(Collation, PadsListsAndTensorsAlike) {
  const Tensor values = tensor({1.0, 2.0, 3.0});
  const Tensor tracked = values.clone().requires_grad_();
  for (const List& sequences : {List{List{1, 2, 3}, List{}, List{1}},
                                List{values, values.slice(0, 3), values.slice(0, 0, 1)},
                                List{tracked, tracked.slice(0, 3), tracked.slice(0, 0, 1)}}) {
    EXPECT_EQ(integers(default_collate(under_x(sequences), {.value = 9})["x"]),
              (Integers{1, 2, 3, 9, 9, 9, 1, 9, 9}));
    const Padding left{.value = 9, .fields = {{"x", -1}}, .multiple_of = 2, .left = true};
    EXPECT_EQ(integers(default_collate(under_x(sequences), left)["x"]),
              (Integers{-1, 1, 2, 3, -1, -1, -1, -1, -1, -1, -1, 1}));
  }
  EXPECT_TRUE(default_collate(under_x({tracked}))["x"].tensor().requires_grad());
}

TEST(Collation, NamesWhatDoesNotFit) {
  const auto collating = [](const List& values, const Padding& padding = {}) {
    return [=] { default_collate(under_x(values), padding); };
  };
  const Tensor bytes = tensor<std::uint8_t>({1, 2});
  EXPECT_THAT(collating({List{1}, List{1, 2}}),
              fails_with("'x' has the shape [2] in the batch's sample 1, but [1] in its sample 0; "
                         "give it padding"));
  EXPECT_THAT(collating({Value(), 1}), fails_with("is null in the batch's sample 0"));
  EXPECT_THAT(collating({1, List{1}}, {.value = 0}), fails_with("give them one shape"));
  EXPECT_THAT(collating({bytes, tensor({1, 2})}), fails_with("is i32 on cpu"));
  EXPECT_THAT(collating({Value(List{List{1}, List{1, 2}})}), fails_with("several lengths"));
  EXPECT_THAT(collating({Value{{"a", 1}}, Value{{"b", 1}}}), fails_with("has the fields 'b'"));
  EXPECT_THAT(collating({bytes}, {.value = -100}),
              fails_with("u8, and cannot be padded with -100"));
  EXPECT_THAT(collating({bytes}, {.value = 0.5}), fails_with("cannot be padded with 0.5"));
  EXPECT_THAT(collating({bytes}, {.fields = {{"y", 0}}}), fails_with("names 'y'"));
  EXPECT_THAT(collating({bytes}, {.multiple_of = 8}), fails_with("nothing would be padded"));
  EXPECT_THAT(collating({}), fails_with("no samples"));
}

}  // namespace
}  // namespace heddle::data
