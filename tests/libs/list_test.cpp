// Walks the list of library kernels on every target.
#include <map>
#include <set>

#include "libs/dnn/advance.h"
#include "libs/family.h"
#include "libs/harness.h"
#include "libs/prim/indexed.h"
#include "support/tampering.h"

namespace heddle::test {
namespace {

using enum DType;

class ListedKernels : public LibraryTest {
 protected:
  void multiply(DType dtype, std::int64_t rows, bool swiglu = false) {
    blas::gemm(stream(), poisoned(dtype, {rows, swiglu ? 20 : 40}), random(dtype, {rows, 72}).view,
               random(dtype, {72, 40}, Layout::transposed).view, {.swiglu = swiglu});
  }
  View counting(DType dtype) const { return make(dtype, {2}, {0, 1}).view; }
  dnn::PagedKeys keys() {
    return {random(bf16, {2, 2, 16, 64}).view, make(i32, {2, 1}, {1, 0}).view, counting(i32),
            make(i32, {2}, {9, 15}).view};
  }
  void attend() {
    dnn::paged_attention(stream(), poisoned(bf16, {2, 2, 64}), random(bf16, {2, 2, 64}).view,
                         keys(), 1);
  }
  void multiply_batch() {
    const View square = random(f16, {2, 3, 3}).view;
    blas::gemm_batched(stream(), poisoned(f16, {2, 3, 3}), square, square);
  }
  void compact() {
    prim::nonzero(stream(), poisoned(i64, {1, 1}), counting(u8), poisoned(i64, {}));
  }
  void scatter() {
    prim::scatter(stream(), {poisoned(f16, {2}).buffer(), {2, 2}, {1, 0}}, counting(f16),
                  {.indices = {counting(i64)}, .operation = "scatter"});
  }
  void sample() {
    rng::sample(stream(), poisoned(i32, {2}), random(f32, {2, 5000}).view,
                {counting(f32), counting(i64), counting(i32)});
  }

  /// For each kernel, a call that launches it. The other tests judge what it computes.
  const std::map<std::string_view, std::function<void()>> examples{
      {"gemm_hopper", [&] { multiply(bf16, 70); }},
      {"gemm_general", [&] { multiply(f32, 70); }},
      {"gemm_cpu", [&] { multiply(f32, 70); }},
      {"gemm_epilogue", [&] { multiply(f32, 70, true); }},
      {"gemm_batched", [&] { multiply_batch(); }},
      {"gemm_batched_cpu", [&] { multiply_batch(); }},
      {"matvec", [&] { multiply(bf16, 1); }},
      {"matvec_cpu", [&] { multiply(bf16, 1); }},
      {"paged_attention", [&] { attend(); }},
      {"attention_cpu", [&] { attend(); }},
      {"cache_slots", [&] { dnn::cache_slots(stream(), poisoned(i32, {2}), keys()); }},
      {"advance",
       [&] {
         libs::advance(stream(), poisoned(i32, {1}), make(i32, {1}, {3}).view, counting(i32),
                       make(i32, {1}, {7}).view);
       }},
      {"embedding",
       [&] {
         dnn::embedding(stream(), poisoned(f16, {2, 8}), random(f16, {3, 8}).view, counting(i32));
       }},
      {"rms_norm",
       [&] {
         dnn::rms_norm(stream(), poisoned(f16, {2, 8}), random(f16, {2, 8}).view,
                       random(f16, {8}).view, 1);
       }},
      {"rotary_angles",
       [&] { dnn::rotary_angles(stream(), poisoned(f32, {2, 4}), counting(i32), counting(f32)); }},
      {"rotate",
       [&] {
         dnn::rotate(stream(), poisoned(f32, {2, 3, 4}), random(f32, {2, 3, 4}).view,
                     random(f32, {2, 4}).view);
       }},
      {"compact_count", [&] { compact(); }},
      {"compact_total", [&] { compact(); }},
      {"compact_write", [&] { compact(); }},
      {"indexed", [&] { scatter(); }},
      {"indexed_cpu", [&] { scatter(); }},
      {"scatter_clear", [&] { scatter(); }},
      {"scatter_elect", [&] { scatter(); }},
      {"philox", [&] { rng::philox(stream(), poisoned(u32, {3, 4}), 1); }},
      {"sample_parts", [&] { sample(); }},
      {"sample_winner", [&] { sample(); }},
  };
};

TEST_P(ListedKernels, AreEachLaunched) {
  const auto compiled = std::make_shared<std::set<std::string>>();
  use(tampering_device(device(), [=](const ir::Kernel& kernel) { compiled->insert(kernel.name); }));
  std::set<std::string> listed;
  for (const libs::ListedKernel& kernel : libs::kKernels) {
    ASSERT_TRUE(examples.contains(kernel.name)) << "add an example of " << kernel.name;
    if (!kernel.suits(device().target())) continue;
    listed.emplace(kernel.name);
    examples.at(kernel.name)();
  }
  stream().synchronize();
  EXPECT_EQ(*compiled, listed);
}

INSTANTIATE_TEST_SUITE_P(, ListedKernels, testing::ValuesIn(LibraryTest::all_names()),
                         OnEachDevice::label);

TEST(KernelList, RefusesASecondFamilyOfOneName) {
  const Device device = Device::best();
  rng::philox(device.stream(), View(device.allocate<std::uint32_t>(4), {1, 4}), 0);
  EXPECT_THAT([] { libs::Family<>("philox", nullptr); },
              fails_with<InternalError>("two families are named philox"));
}

}  // namespace
}  // namespace heddle::test
