// The verifier and the uniformity analysis, on kernels built by hand.
#include "ir/passes.h"
#include "support/errors.h"

namespace heddle::ir {
namespace {

using test::fails_with;

/// A kernel of one i32 scalar and one i32 buffer.
class HandBuilt : public testing::Test {
 public:
  HandBuilt() { kernel.parameters = {{scalar}, {buffer, true}}; }

  ValueId emit(Region& region, Op op, std::vector<ValueId> operands,
               std::vector<std::int64_t> attributes = {}, Type type = DType::i32) {
    const ValueId result = kernel.add_value(type);
    region.nodes.push_back({op, std::move(operands), std::move(attributes), {result}});
    return result;
  }
  ValueId emit(Op op, std::vector<ValueId> operands, std::vector<std::int64_t> attributes = {},
               Type type = DType::i32) {
    return emit(kernel.body, op, std::move(operands), std::move(attributes), type);
  }
  ValueId constant(std::int64_t bits) { return emit(Op::constant, {}, {bits}); }
  ValueId branch(ValueId condition, Region then, Region otherwise) {
    const ValueId result = emit(Op::if_, {condition});
    kernel.body.nodes.back().regions = {std::move(then), std::move(otherwise)};
    return result;
  }
  ValueId is_negative(ValueId value) {
    return emit(Op::less, {value, constant(0)}, {}, DType::boolean);
  }
  auto verifying() {
    return [this] { verify(kernel); };
  }

  Kernel kernel{.name = "hand", .block = {64, 1, 1}};
  ValueId scalar = kernel.add_value(DType::i32);
  ValueId buffer = kernel.add_value(DType::i32, Kind::global);
};

TEST_F(HandBuilt, AValueCannotLeaveItsRegion) {
  Region then;
  const ValueId inner = emit(then, Op::add, {scalar, scalar});
  then.yields = {inner};
  branch(is_negative(scalar), then, {.yields = {scalar}});
  EXPECT_NO_THROW(verify(kernel));
  emit(Op::negate, {inner});
  EXPECT_THAT(verifying(), fails_with("used where it is not defined"));
}

TEST_F(HandBuilt, AnUnknownValueIsRefused) {
  emit(Op::negate, {1000});
  EXPECT_THAT(verifying(), fails_with("used where it is not defined"));
}

TEST_F(HandBuilt, AValueIsDefinedOnce) {
  constant(1);
  kernel.body.nodes.push_back(kernel.body.nodes.back());
  EXPECT_THAT(verifying(), fails_with("defined twice"));
}

TEST_F(HandBuilt, OperandsHaveOneType) {
  emit(Op::add, {scalar, emit(Op::constant, {}, {0}, DType::f32)});
  EXPECT_THAT(verifying(), fails_with("types differ"));
}

TEST_F(HandBuilt, BothBranchesYield) {
  branch(is_negative(scalar), {.yields = {scalar}}, {});
  EXPECT_THAT(verifying(), fails_with("carries the wrong number of values"));
}

TEST_F(HandBuilt, AStoreNeedsAWritableBufferAndFollowsTheWait) {
  const ValueId always = emit(Op::constant, {}, {1}, DType::boolean);
  kernel.body.nodes.push_back({Op::store, {buffer, scalar, scalar, always}, {1}});
  EXPECT_NO_THROW(verify(kernel));
  kernel.body.nodes.push_back({Op::await_previous});
  EXPECT_THAT(verifying(), fails_with("written before await_previous"));
  kernel.parameters[1].writable = false;
  EXPECT_THAT(verifying(), fails_with("read-only"));
}

TEST_F(HandBuilt, StridesFollowArithmetic) {
  const ValueId thread = emit(Op::thread_index, {}, {0});
  const ValueId affine = emit(Op::add, {emit(Op::multiply, {thread, constant(3)}), scalar});
  const ValueId square = emit(Op::multiply, {thread, thread});
  const ValueId group = emit(Op::divide, {thread, constant(32)});
  const ValueId block = emit(Op::add, {emit(Op::block_index, {}, {0}), scalar});
  const Uniformity found = analyze_uniformity(kernel, 32);
  EXPECT_EQ(found.variance[affine], Variance::thread);
  EXPECT_EQ(found.stride[affine], 3);
  EXPECT_EQ(found.stride[square], std::nullopt);
  EXPECT_EQ(found.variance[group], Variance::subgroup);
  EXPECT_EQ(found.variance[block], Variance::uniform);
  EXPECT_EQ(found.stride[block], 0);
}

TEST_F(HandBuilt, ThreadsThatPartEndWithDifferentValues) {
  const ValueId one = constant(1);
  const ValueId parted =
      branch(is_negative(emit(Op::thread_index, {}, {0})), {.yields = {one}}, {.yields = {scalar}});
  const ValueId together = branch(is_negative(scalar), {.yields = {one}}, {.yields = {scalar}});
  const Uniformity found = analyze_uniformity(kernel, 32);
  EXPECT_EQ(found.variance[parted], Variance::thread);
  EXPECT_EQ(found.variance[together], Variance::uniform);
}

TEST_F(HandBuilt, VarianceTravelsRoundALoop) {
  const ValueId thread = emit(Op::thread_index, {}, {0});
  const ValueId counter = kernel.add_value(DType::i32);
  const ValueId carried = kernel.add_value(DType::i32);
  Region body{.arguments = {counter, carried}};
  const ValueId early = emit(body, Op::negate, {carried});
  body.yields = {emit(body, Op::add, {early, thread})};
  emit(Op::for_, {constant(0), scalar, constant(1), scalar}, {0});
  kernel.body.nodes.back().regions = {body};
  verify(kernel);
  const Uniformity found = analyze_uniformity(kernel, 32);
  EXPECT_EQ(found.variance[counter], Variance::uniform);
  EXPECT_EQ(found.variance[early], Variance::thread);
}

}  // namespace
}  // namespace heddle::ir
