// The check against `cpu`, on a device that computes wrongly.
#include "support/tampering.h"
#include "tensor/tensors.h"

namespace heddle::test {
namespace {

class AgainstCpu : public testing::Test {
 protected:
  AgainstCpu() { set_numerical_checks({.against_cpu = true}); }
  ~AgainstCpu() override { set_numerical_checks({}); }

  /// 1 to 4, on a device that does `wrong` in place of `right` to floats.
  static Tensor on_faulty_device(ir::Op right, ir::Op wrong) {
    const Device device = tampering_device(Device("check"), [=](ir::Kernel& kernel) {
      ir::walk(kernel.body, [&](const ir::Node& node) {
        if (node.op == right && is_floating(kernel.type(node.result()).dtype))
          const_cast<ir::Node&>(node).op = wrong;
      });
    });
    return tensor({1.0F, 2.0F, 3.0F, 4.0F}, {.device = device});
  }
};

TEST_F(AgainstCpu, NamesTheFirstOperatorOfAFusedKernelThatDiffers) {
  const Tensor x = on_faulty_device(ir::Op::sqrt, ir::Op::rsqrt);
  EXPECT_THAT(floats(x * x + 1), testing::ElementsAre(2, 5, 10, 17));
  EXPECT_THAT(
      [&] { floats(sqrt(x * x) + 1); },
      fails_with<NumericalError>("sqrt: element [1] of its result (shape [4], dtype f32) is "
                                 "0.5 on check:0, in a kernel of 3 operators, but 2"));
}

TEST_F(AgainstCpu, NamesAnOperatorWhoseResultIsOverwritten) {
  const Tensor x = on_faulty_device(ir::Op::sqrt, ir::Op::rsqrt);
  EXPECT_THAT([&] { floats(sqrt(x).add_(1)); }, fails_with<NumericalError>("sqrt: element [1]"));
}

TEST_F(AgainstCpu, CoversReductionsAndLibraryKernels) {
  const Tensor x = on_faulty_device(ir::Op::add, ir::Op::subtract);
  EXPECT_THAT([&] { floats(sum(x)); }, fails_with<NumericalError>("sum: element []"));
  // The fault leaves this sum of squares alone, and so must show in a large epsilon.
  EXPECT_THAT([&] { rms_norm(x, {}, 1); }, fails_with<NumericalError>("rms_norm: element [0]"));
}

}  // namespace
}  // namespace heddle::test
