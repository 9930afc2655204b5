// Walks the list of library kernels on every target.
#include <map>
#include <set>

#include "libs/blas/swiglu_backward.h"
#include "libs/decoding/decoding.h"
#include "libs/dnn/compressed/compressed.h"
#include "libs/dnn/hyper/hyper.h"
#include "libs/family.h"
#include "libs/harness.h"
#include "libs/map.h"
#include "libs/prim/indexed.h"
#include "support/compile_only.h"
#include "support/tampering.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Schedule;

class ListedKernels : public LibraryTest {
 protected:
  ~ListedKernels() override { CompileOnlyDriver::count = 0; }

  void multiply(DType dtype, std::int64_t rows, Schedule schedule = {}, bool swiglu = false,
                Layout layout = Layout::transposed) {
    blas::gemm(stream(), poisoned(dtype, {rows, swiglu ? 20 : 40}), random(dtype, {rows, 72}).view,
               random(dtype, {72, 40}, layout).view, {.swiglu = swiglu}, {.schedule = schedule});
  }
  blas::QuantizedWeights weights() {
    const View packed = poisoned(u16, {8, 16});
    blas::pack_codes(stream(), packed, random(i8, {8, 32}).view, blas::Format::int8);
    return {blas::Format::int8, packed, random(f16, {8, 1}).view};
  }
  void multiply_quantized(std::int64_t rows) {
    blas::gemm_quantized(stream(), poisoned(f16, {rows, 8}), random(f16, {rows, 32}).view,
                         weights());
  }
  void attend_densely(Schedule schedule, bool backward = false, const View& offsets = {}) {
    const View x = random(bf16, {1, 1, 8, 64}).view;
    const View out = poisoned(bf16, x.shape());
    const View log_totals = poisoned(f32, {1, 1, 8, 2});
    const dnn::AttentionOptions attention{.query_offsets = offsets, .schedule = schedule};
    dnn::attention(stream(), out, log_totals, {x, x, x}, attention);
    if (backward)
      dnn::attention_backward(stream(), {poisoned(bf16, x.shape())}, x, out, log_totals, {x, x, x},
                              attention);
  }
  View counting(DType dtype) const { return make(dtype, {2}, {0, 1}).view; }
  /// Two queries of one sequence.
  dnn::PagedKeys keys(std::int64_t pages = 1) {
    return {random(bf16, {1, 2, 16, 64}).view,
            make(i32, {1, pages}, std::vector<double>(pages)).view, make(i32, {2}, {0, 0}).view,
            make(i32, {2}, {9, 15}).view};
  }
  void attend(Schedule schedule, std::int64_t pages = 1) {
    dnn::paged_attention(stream(), poisoned(bf16, {2, 1, 64}), random(bf16, {2, 1, 64}).view,
                         keys(pages), {.schedule = schedule});
  }
  /// With Qwen3.5's heads on tensor cores, which shows any spill.
  void run_delta(Schedule schedule) {
    const std::int64_t largest = device().target().shared_bytes > 160 << 10 ? 128 : 64;
    const Shape shape{2, 1, schedule == general ? largest : 8};
    const View x = random(bf16, shape).view;
    const View gates = random(f32, {2, 1}).view;
    const dnn::DeltaOptions options{.offsets = make(i32, {2}, {0, 2}).view, .schedule = schedule};
    dnn::gated_delta(stream(), poisoned(bf16, shape), {}, {x, x, x, gates, gates}, options);
    dnn::gated_delta_backward(stream(),
                              {poisoned(bf16, shape), poisoned(bf16, shape), poisoned(bf16, shape),
                               poisoned(f32, {2, 1}), poisoned(f32, {2, 1})},
                              {}, x, {}, {x, x, x, gates, gates}, options);
  }
  /// Two tokens, each of which ends an entry.
  dnn::compressed::Keys gathered_keys(std::int64_t size, std::int64_t entries = 2) {
    return {.positions = counting(i32),
            .entries = random(bf16, {entries, size}).view,
            .firsts = make(i32, {2}, {0, 0}).view,
            .reach = {.most = entries, .window = 1}};
  }
  /// With DeepSeek-V4's heads on tensor cores, which shows any spill.
  dnn::compressed::Pass gathering(Schedule schedule, bool is_indexer) {
    const bool is_large = schedule != plain && device().target().shared_bytes > 200 << 10;
    const std::int64_t heads = schedule == plain ? 2 : 64;
    const std::int64_t size = schedule == plain ? 8 : is_large && !is_indexer ? 512 : 128;
    const View numbers = random(f32, {2, heads}).view;
    return {random(bf16, {2, heads, size}).view,
            gathered_keys(size),
            is_indexer ? numbers : View(),
            is_indexer ? View() : numbers,
            1,
            schedule};
  }
  void attend_gathered(Schedule schedule) {
    const auto pass = gathering(schedule, false);
    dnn::compressed::attend(stream(), poisoned(bf16, pass.queries.shape()), pass, {});
  }
  void select_gathered(Schedule schedule, std::int64_t entries = 2) {
    auto pass = gathering(schedule, true);
    pass.keys = gathered_keys(pass.size(), entries);
    dnn::compressed::select_entries(stream(), poisoned(i32, {2, 3}), pass, true);
  }
  void gathered_backward(Schedule schedule) {
    const auto pass = gathering(schedule, false);
    dnn::compressed::attend_backward(
        stream(), {poisoned(bf16, pass.queries.shape()), random(f32, {1, 2, pass.size()}).view},
        pass, pass.queries, pass.log_totals);
  }
  void compress_blocks() {
    const dnn::compressed::Keys keys{.positions = counting(i32),
                                     .local = random(bf16, {2, 8}).view,
                                     .reach = {.ratio = 2, .window = 2}};
    const dnn::compressed::Pooled out{
        poisoned(f32, {1, 4}), poisoned(f32, {1, 4}), poisoned(i32, {1}), {}};
    const View bias = random(f32, {2, 4}).view;
    dnn::compressed::compress(stream(), out, keys, bias);
    dnn::compressed::compress_backward(stream(), poisoned(bf16, {2, 8}), out.means, out, keys,
                                       bias);
  }
  void mix_streams() {
    const View x = random(bf16, {2, 2, 8}).view;
    const View merged = poisoned(bf16, {2, 8});
    const View gates = poisoned(f32, {2, 8});
    const dnn::hyper::Logits logits{random(f32, {2, 1, 8}).view,
                                    poisoned(f32, {2}),
                                    random(f32, {8}).view,
                                    random(f32, {3}).view,
                                    2,
                                    3,
                                    0};
    dnn::hyper::read(stream(), merged, x, logits, 0);
    dnn::hyper::find_gates(stream(), gates, logits);
    dnn::hyper::gates_backward(stream(),
                               {poisoned(bf16, {2, 8}), poisoned(f32, {2}), poisoned(f32, {2, 11})},
                               gates, logits, 16);
    dnn::hyper::mix(stream(), poisoned(bf16, x.shape()), {merged, gates.narrow(1, 0, 2)});
    dnn::hyper::find_dots(stream(), {poisoned(f32, {2, 2}), merged}, x);
  }
  libs::Penalties penalties() {
    const View two = random(f32, {2}).view;
    return {counting(i32),
            make(i32, {2, 3}, {0, 1, 2, 3, 4, 5}).view,
            random(f32, {2, 3}).view,
            two,
            two,
            two};
  }
  void take_norm() { blas::nrm2(stream(), poisoned(f32, {}), random(f32, {100'000}).view); }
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

  View floats(const Shape& shape, DType dtype = f32) { return random(dtype, shape).view; }
  rng::Draw draw() const { return rng::Generator(device(), 1).next(stream()); }
  void normalize() { dnn::group_norm(stream(), floats({2, 4, 3}), floats({2, 4, 3}), 2); }
  void pool() { dnn::max_pool(stream(), floats({1, 2, 2}), {}, floats({1, 2, 4}), {{2}}); }
  void convolve(std::int64_t channels, Schedule schedule = {}) {
    const View x = floats({1, channels, 5}, f16);
    dnn::convolve(stream(), floats({1, channels, 4}, f16), x, floats({channels, channels, 2}, f16),
                  {}, {.schedule = schedule});
  }
  void mix_experts() {
    const dnn::Dispatch plan{poisoned(i32, {2}), poisoned(i32, {2, 1}), poisoned(i32, {2})};
    dnn::plan_dispatch(stream(), plan, make(i32, {2, 1}, {1, 0}).view);
    dnn::swiglu_experts(stream(), floats({2, 2}),
                        {floats({2, 2}), floats({2, 1}), floats({2, 4, 2}), floats({2, 2, 2})},
                        plan);
  }
  void sort(std::int64_t length) {
    prim::sort(stream(), {}, poisoned(i32, {length}), floats({length}, u8), 0);
  }
  void unique() {
    prim::unique_consecutive(stream(), {.counts = poisoned(i64, {2})}, counting(i32));
  }
  void choose() {
    rng::multinomial(stream(), poisoned(i64, {1, 1}), draw(), make(f32, {1, 2}, {1, 2}).view);
  }
  /// One row of that many entries. A device that only compiles finds no fault in it, and then
  /// counts one of everything.
  sparse::Matrix row(std::int64_t entries = 2) {
    const View offsets = make(i32, {2}, {0, static_cast<double>(entries)}).view;
    CompileOnlyDriver::count = 0;
    const sparse::Pattern pattern(stream(), {1, 1}, {}, offsets,
                                  make(i32, {entries}, std::vector<double>(entries)).view);
    CompileOnlyDriver::count = 1;
    return {pattern, floats({entries})};
  }
  void square() { sparse::spgemm(stream(), row(), row()); }
  void multiply_by_vector() { sparse::spmv(stream(), floats({1}), row(), floats({1})); }

  /// For each kernel, a call that launches it. The other tests judge what it computes.
  const std::map<std::string_view, std::function<void()>> examples{
      {"gemm_hopper", [&] { multiply(bf16, 70, hopper); }},
      {"gemm_general", [&] { multiply(bf16, 70, general); }},
      {"gemm_quantized", [&] { multiply_quantized(5); }},
      {"matvec_quantized", [&] { multiply_quantized(1); }},
      {"pack_blocks",
       [&] {
         blas::pack_blocks(stream(), poisoned(u16, {2, 16}),
                           make(u8, {2, 18}, std::vector<double>(36)).view, blas::Format::q4_0);
       }},
      {"gemm_plain", [&] { multiply(f32, 70); }},
      {"gemm_cpu", [&] { multiply(f32, 70); }},
      {"gemm_epilogue", [&] { multiply(f32, 70, {}, true); }},
      {"gemm_groups",
       [&] {
         blas::gemm_grouped(stream(), poisoned(f32, {1, 2}), random(f32, {1, 2}).view,
                            random(f32, {2, 2, 2}).view, counting(i32));
       }},
      {"pack", [&] { convolve(8); }},
      {"pack_codes", [&] { weights(); }},
      {"dequantize", [&] { blas::dequantize(stream(), poisoned(f16, {8, 32}), weights()); }},
      {"dequantize_cpu", [&] { blas::dequantize(stream(), poisoned(f16, {8, 32}), weights()); }},
      {"swiglu_backward",
       [&] {
         const auto half = [&](std::int64_t rows, std::int64_t columns) {
           return floats({rows, columns}, bf16);
         };
         blas::swiglu_backward(stream(),
                               {half(4, 16), half(4, 32), floats({16, 32}), floats({16, 8})},
                               {half(4, 16), half(4, 8), half(16, 32), half(4, 32), half(4, 16)});
       }},
      {"matvec", [&] { multiply(bf16, 1); }},
      {"matvec_cpu", [&] { multiply(bf16, 1); }},
      {"matvec_across", [&] { multiply(f32, 1, {}, false, Layout::dense); }},
      {"vector_sums", [&] { take_norm(); }},
      {"vector_total", [&] { take_norm(); }},
      {"vector_update", [&] { blas::scal(stream(), counting(f16), 2); }},
      {"trsm",
       [&] { blas::trsm(stream(), random(f32, {3, 2}).view, random(f32, {3, 3}).view, {}); }},
      {"attention_hopper", [&] { attend_densely(hopper); }},
      {"attention_hopper_backward", [&] { attend_densely(hopper, true); }},
      {"attention_general", [&] { attend_densely(general); }},
      {"attention_plain", [&] { attend_densely(plain); }},
      {"attention_cpu", [&] { attend_densely(plain); }},
      {"attention_band", [&] { attend_densely({}, false, counting(i32)); }},
      {"attention_order", [&] { attend_densely({}, false, counting(i32)); }},
      {"attention_statistics", [&] { attend_densely({}, true); }},
      {"paged_general", [&] { attend(general); }},
      {"paged_runs", [&] { attend(general); }},
      {"paged_plain", [&] { attend(plain); }},
      {"paged_cpu", [&] { attend(plain); }},
      {"paged_merge", [&] { attend({}, 1024); }},
      {"paged_validate", [&] { attend(plain); }},
      {"cache_slots", [&] { dnn::cache_slots(stream(), poisoned(i32, {2}), keys()); }},
      {"delta_steps", [&] { run_delta(plain); }},
      {"delta_prepare", [&] { run_delta(general); }},
      {"delta_sweep", [&] { run_delta(general); }},
      {"delta_gradients", [&] { run_delta(general); }},
      {"delta_validate", [&] { run_delta(plain); }},
      {"convolve_history",
       [&] {
         const View first = make(i32, {1}, {0}).view;
         libs::convolve_history(stream(), poisoned(f16, {2, 3}), floats({2, 3}), floats({3, 4}),
                                {floats({1, 3, 3}), make(i32, {2}, {0, 0}).view,
                                 make(i32, {2}, {0, 2}).view, first, first});
       }},
      {"place_heads",
       [&] {
         libs::place_heads(stream(), poisoned(bf16, {2, 1, 64}), keys().cache,
                           floats({2, 1, 64}, bf16), floats({2, 2, 64}, bf16), counting(i32),
                           {floats({64}), floats({64}), 1, 1, floats({2, 16})});
       }},
      {"resolve_tokens",
       [&] {
         libs::resolve_tokens(stream(), poisoned(i32, {2}), make(i32, {2}, {3, -2}).view,
                              counting(i32));
       }},
      {"adjust_logits",
       [&] {
         libs::adjust_logits(stream(), floats({2, 3}), penalties(),
                             {counting(i32), make(i32, {2, 1}, {5, 2}).view});
       }},
      {"truncate_logits",
       [&] {
         const View halves = make(f32, {2}, {0.5, 0.5}).view;
         libs::truncate_logits(stream(), floats({2, 9}), {halves, counting(i32), halves, halves});
       }},
      {"count_tokens", [&] { libs::count_tokens(stream(), penalties(), counting(i32)); }},
      {"embedding",
       [&] {
         dnn::embedding(stream(), poisoned(f16, {2, 8}), random(f16, {3, 8}).view, counting(i32));
       }},
      {"copy", [&] { libs::copy(stream(), floats({2}), floats({2})); }},
      {"copy_turning",
       [&] { libs::copy(stream(), floats({2, 3}), floats({3, 2}).transpose(0, 1)); }},
      {"normalize_rows",
       [&] {
         dnn::rms_norm(stream(), floats({2, 8}, f16), floats({2, 8}, f16), floats({8}, f16), 1);
       }},
      {"class_loss",
       [&] {
         dnn::cross_entropy(stream(), {floats({2}), floats({2, 5})}, floats({2, 5}), counting(i64));
       }},
      {"class_targets",
       [&] { dnn::nll_loss(stream(), {floats({2})}, floats({2, 5}), counting(i64)); }},
      {"element_loss", [&] { dnn::mse_loss(stream(), {floats({2})}, floats({2}), floats({2})); }},
      {"channel_stretches", [&] { normalize(); }},
      {"channel_columns",
       [&] { dnn::batch_norm(stream(), floats({3, 8}), floats({3, 8}), {.training = true}); }},
      {"channel_moments", [&] { normalize(); }},
      {"normalize_channels", [&] { normalize(); }},
      {"window_tables", [&] { pool(); }},
      {"windows", [&] { pool(); }},
      {"conv_boxes",
       [&] {
         const auto image = [&] { return floats({2, 8, 7, 64}, f16).transpose(1, 3); };
         dnn::convolve(stream(), image(), image(), floats({64, 64, 5, 5}, f16), {},
                       {.padding = {2}});
       }},
      {"conv_box_gradient",
       [&] {
         // With fewer pixels, the gathering kernel is chosen.
         const View image = floats({large(2048, 96), 8, 7, 64}, f16).transpose(1, 3);
         dnn::convolution_weight_gradient(stream(), floats({64, 64, 3, 3}, f16), image, image,
                                          {.padding = {1}});
       }},
      {"conv_add_parts",
       [&] {
         dnn::convolution_weight_gradient(stream(), floats({8, 8, 2}), floats({1, 8, 3}),
                                          floats({1, 8, 2}));
       }},
      {"conv_hopper", [&] { convolve(8, hopper); }},
      {"conv_general", [&] { convolve(8, general); }},
      {"conv_plain", [&] { convolve(8, plain); }},
      {"conv_cpu", [&] { convolve(8, plain); }},
      {"conv_direct", [&] { convolve(1); }},
      {"conv_direct_gradient",
       [&] {
         dnn::convolution_weight_gradient(stream(), floats({1, 1, 2}), floats({1, 1, 3}),
                                          floats({1, 1, 2}));
       }},
      {"route",
       [&] {
         dnn::route(stream(), floats({1, 2}), poisoned(i32, {1, 2}), floats({1, 8}), {.groups = 2});
       }},
      {"dispatch_plan", [&] { mix_experts(); }},
      {"dispatch_rows", [&] { mix_experts(); }},
      {"expert_gates", [&] { mix_experts(); }},
      {"sweep_along",
       [&] { prim::inclusive_scan(stream(), floats({20'000}), floats({20'000}), 0); }},
      {"sweep_across", [&] { prim::reduce(stream(), floats({}), floats({2}), 0); }},
      {"scan_scaling",
       [&] {
         prim::inclusive_scan(stream(), floats({40}), floats({40}), 0, kernel::Combine::multiply);
       }},
      {"sort_short", [&] { sort(2); }},
      {"sort_count", [&] { sort(1100); }},
      {"sort_move", [&] { sort(1100); }},
      {"topk_leaders", [&] { prim::topk(stream(), floats({1}), {}, floats({4100}), 0); }},
      {"topk_pick", [&] { prim::topk(stream(), floats({1}), {}, floats({600}), 0); }},
      {"searchsorted",
       [&] { prim::searchsorted(stream(), poisoned(i32, {2}), counting(f32), counting(f32)); }},
      {"histogram",
       [&] { prim::histogram(stream(), poisoned(i32, {1}), counting(f32), counting(f32)); }},
      {"unique_marks", [&] { unique(); }},
      {"unique_runs", [&] { unique(); }},
      {"fft",
       [&] {
         fft::forward(stream(), {device().allocate<std::int64_t>(32).reinterpret(complex64), {32}},
                      floats({32}));
       }},
      {"gathered_general", [&] { attend_gathered(automatic); }},
      {"gathered_general_scores", [&] { select_gathered(automatic); }},
      {"gathered_general_backward", [&] { gathered_backward(general); }},
      {"gathered_plain", [&] { attend_gathered(plain); }},
      {"gathered_plain_scores", [&] { select_gathered(plain); }},
      {"gathered_plain_backward", [&] { gathered_backward(plain); }},
      {"gathered_validate", [&] { dnn::compressed::validate_chosen(stream(), counting(i32), 2); }},
      {"select_merge", [&] { select_gathered(plain, 512); }},
      {"compress", [&] { compress_blocks(); }},
      {"compress_backward", [&] { compress_blocks(); }},
      {"store_compressed",
       [&] {
         const View zeros = make(i32, {2}, {0, 0}).view;
         dnn::compressed::store_recent(stream(), poisoned(bf16, {2, 8}), {},
                                       {.positions = counting(i32),
                                        .local = random(bf16, {2, 8}).view,
                                        .sequences = zeros,
                                        .offsets = make(i32, {2}, {0, 2}).view,
                                        .states = zeros,
                                        .reach = {.window = 2}});
       }},
      {"turn_pairs",
       [&] {
         dnn::compressed::turn_pairs(stream(), poisoned(bf16, {2, 1, 16}),
                                     random(bf16, {2, 1, 16}).view, {floats({2, 8}), false, 1});
       }},
      {"hyper_read", [&] { mix_streams(); }},
      {"hyper_mix", [&] { mix_streams(); }},
      {"hyper_dots", [&] { mix_streams(); }},
      {"hyper_gates", [&] { mix_streams(); }},
      {"hyper_gates_backward", [&] { mix_streams(); }},
      {"sparse_rebase", [&] { square(); }},
      {"sparse_entries", [&] { square(); }},
      {"sparse_keys", [&] { square(); }},
      {"sparse_compress", [&] { square(); }},
      {"sparse_partners", [&] { square(); }},
      {"sparse_products", [&] { square(); }},
      {"sparse_multiply", [&] { square(); }},
      {"sparse_sample", [&] { square(); }},
      {"sparse_pieces", [&] { multiply_by_vector(); }},
      {"sparse_marks", [&] { multiply_by_vector(); }},
      {"spmv", [&] { multiply_by_vector(); }},
      {"spmv_first_rows", [&] { multiply_by_vector(); }},
      {"sparse_widen", [&] { sparse::convert(stream(), row(), {sparse::Format::ell}); }},
      {"sparse_gather", [&] { sparse::gather(stream(), row(), floats({1})); }},
      {"sparse_scatter", [&] { sparse::scatter(stream(), floats({1}), row()); }},
      {"spmm", [&] { sparse::spmm(stream(), floats({1, 4}), row(600), floats({1, 4})); }},
      {"spmm_long_rows", [&] { sparse::spmm(stream(), floats({1, 4}), row(600), floats({1, 4})); }},
      {"sddmm", [&] { sparse::sddmm(stream(), row(), floats({1, 4}), floats({4, 1})); }},
      {"random_next", [&] { rng::normal(stream(), floats({9}), draw()); }},
      {"random_fill", [&] { rng::normal(stream(), floats({9}), draw()); }},
      {"multinomial_shares", [&] { choose(); }},
      {"multinomial_picks", [&] { choose(); }},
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
    if (kernel.is_optimizers) continue;
    ASSERT_TRUE(examples.contains(kernel.name)) << "add an example of " << kernel.name;
    if (!kernel.suits(device().target())) continue;
    listed.emplace(kernel.name);
    examples.at(kernel.name)();
  }
  stream().synchronize();
  EXPECT_THAT(*compiled, testing::ContainerEq(listed));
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
