#include "codegen/inline_ptx.h"

#include <algorithm>

#include "base/fail.h"
#include "codegen/ptx.h"

namespace heddle::codegen {

using ir::Atomic;
using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

void append(AsmOperands& list, const AsmOperands& more) {
  list.insert(list.end(), more.begin(), more.end());
}

const char* scope_name(std::int64_t scope) { return std::array{"cta", "gpu", "sys"}.at(scope); }

/// How the matrix instructions name an operand's type.
std::string_view matrix_type(DType dtype) {
  if (dtype == DType::f32) return "tf32";
  if (dtype == DType::i8) return "s8";
  return size_of(dtype) == 1 ? to_string(dtype).substr(3) : to_string(dtype);
}
std::string_view sum_type(DType dtype) { return dtype == DType::i32 ? "s32" : to_string(dtype); }

class Spelling {
 public:
  Spelling(const ir::Kernel& kernel, const Target& target, const Node& node, AsmWriter& writer)
      : kernel_(kernel),
        target_(target),
        node_(node),
        attributes_(node.attributes),
        writer_(writer) {}

  void print() {
    switch (node_.op) {
      case Op::atomic:
        return print_atomic();
      case Op::fence:
        return emit(fmt::format("fence.acq_rel.{};", scope_name(attributes_[0])));
      case Op::prefetch:
        return print_prefetch();
      case Op::named_barrier:
        return emit(
            fmt::format("bar.{} %0, {};", attributes_[1] != 0 ? "sync" : "arrive", attributes_[0]),
            words(0));
      case Op::mma:
        return print_mma();
      case Op::load_matrix:
      case Op::store_matrix:
        return print_matrix_move();
      case Op::copy_async:
        return emit(fmt::format("cp.async.{}.shared.global [%0], [%1], {}, %2;",
                                attributes_[0] == 16 ? "cg" : "ca", attributes_[0]),
                    {address(0), address(2),
                     writer_.number_if(node_.operands[4], static_cast<int>(attributes_[0]))});
      case Op::copy_commit:
        return emit("cp.async.commit_group;");
      case Op::copy_wait:
        return emit(fmt::format("cp.async.wait_group {};", attributes_[0]));
      case Op::mbarrier_init:
      case Op::mbarrier_arrive:
      case Op::mbarrier_expect:
      case Op::mbarrier_wait:
        return print_mbarrier();
      case Op::tensor_load:
      case Op::tensor_store:
        return print_tensor_copy();
      case Op::tensor_store_commit:
        return emit("cp.async.bulk.commit_group;");
      case Op::tensor_store_wait:
        return emit(fmt::format("cp.async.bulk.wait_group.read {};", attributes_[0]));
      case Op::fence_async:
        return emit("fence.proxy.async.shared::cta;");
      case Op::wgmma:
        return print_wgmma();
      case Op::wgmma_fence:
        return emit_with_accumulators("wgmma.fence.sync.aligned;");
      case Op::wgmma_commit:
        return emit("wgmma.commit_group.sync.aligned;");
      case Op::wgmma_wait:
        return emit_with_accumulators(
            fmt::format("wgmma.wait_group.sync.aligned {};", attributes_[0]));
      case Op::register_budget:
        return emit(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};",
                                attributes_[1] != 0 ? "inc" : "dec", attributes_[0]));
      case Op::cluster_rank:
        return writer_.print_asm("mov.u32 %0, %%cluster_ctarank;", result(), {});
      case Op::cluster_send:
        return emit(
            "{ .reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %3; "
            "mapa.shared::cluster.u32 done, %2, %3; "
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [done]; }",
            {address(0), words(2)[0], address(3), words(5)[0]});
      case Op::cluster_barrier:
        return emit("barrier.cluster.arrive; barrier.cluster.wait;");
      case Op::release_next:
        return emit("griddepcontrol.launch_dependents;");
      case Op::await_previous:
        return emit("griddepcontrol.wait;");
      default:
        fail<InternalError>("codegen: cuda has no spelling for {}", ir::info(node_.op).name);
    }
  }

 private:
  DType dtype(std::size_t operand) const { return kernel_.type(node_.operands[operand]).dtype; }
  bool is_shared(std::size_t operand) const {
    return kernel_.kind(node_.operands[operand]) == Kind::shared;
  }
  AsmOperands words(std::size_t operand) { return writer_.input_words(node_.operands[operand]); }
  AsmOperands result() { return writer_.output_words(node_.result()); }
  AsmOperand address(std::size_t first) { return writer_.address(node_, first, 0); }
  void emit(const std::string& text, const AsmOperands& inputs = {}) {
    writer_.print_asm(text, {}, inputs);
  }

  /// Naming the accumulators keeps a compiler from moving their uses across the instruction.
  void emit_with_accumulators(const std::string& text) {
    AsmOperands sums;
    for (const ValueId registers : node_.operands) append(sums, writer_.accumulators(registers));
    writer_.print_asm(text, sums, {});
  }

  void print_atomic() {
    constexpr std::array kNames{"", "exch", "cas", "add", "min", "max", "and", "or", "xor"};
    constexpr std::array kOrders{"relaxed", "acquire", "release", "acq_rel"};
    const auto kind = static_cast<Atomic>(attributes_[0]);
    const std::string place =
        fmt::format("{}.{}", scope_name(attributes_[2]), is_shared(0) ? "shared" : "global");
    const int bits = 8 * size_of(dtype(0));
    const AsmOperands outputs = result();
    AsmOperands inputs{address(0)};
    if (kind == Atomic::load) {
      writer_.print_asm(
          fmt::format("ld.{}.{}.b{} %0, [%1];", kOrders.at(attributes_[1] % 2), place, bits),
          outputs, inputs);
      return;
    }
    if (bits == 16) {
      // One compiler keeps halves in 16-bit registers and the other in 32; `cvt` takes either.
      append(inputs, words(3));
      append(inputs, words(2));
      writer_.print_asm(
          fmt::format("{{ .reg .b16 old, next; cvt.u16.u16 old, %2; cvt.u16.u16 next, %3; "
                      "atom.{}.{}.cas.b16 old, [%1], old, next; cvt.u16.u16 %0, old; }}",
                      kOrders.at(attributes_[1]), place),
          outputs, inputs);
      return;
    }
    char letter = 'b';
    if (kind == Atomic::add) letter = is_floating(dtype(0)) ? 'f' : 'u';
    if (kind == Atomic::min || kind == Atomic::max)
      letter = is_signed_integer(dtype(0)) ? 's' : 'u';
    if (kind == Atomic::compare_exchange) append(inputs, words(3));
    append(inputs, words(2));
    writer_.print_asm(fmt::format("atom.{}.{}.{}.{}{} %0, [%1], {};", kOrders.at(attributes_[1]),
                                  place, kNames.at(attributes_[0]), letter, bits,
                                  placeholders(2, inputs.size() - 1, false)),
                      outputs, inputs);
  }

  void print_prefetch() {
    if (is_shared(0)) return;  // No cache is nearer.
    constexpr int kLineBytes = 128;
    const auto bytes = static_cast<int>(attributes_[0]);
    if (bytes > kLineBytes && target_.has(Feature::tensor_copy)) {
      // The bulk form moves whole 16-byte units; rounding both ends down stays in the allocation.
      emit(fmt::format("{{ .reg .b64 start; and.b64 start, %0, -16; "
                       "cp.async.bulk.prefetch.L2.global [start], {}; }}",
                       bytes / 16 * 16),
           {address(0)});
      return;
    }
    for (int offset = 0; offset < bytes; offset += kLineBytes)
      emit("prefetch.global.L2 [%0];", {writer_.address(node_, 0, offset)});
  }

  /// A matrix instruction takes tf32 in untyped registers.
  AsmOperands factor(std::size_t operand) {
    AsmOperands all = words(operand);
    for (AsmOperand& word : all) {
      if (word.constraint == "f") word = {"r", fmt::format("__float_as_uint({})", word.expression)};
    }
    return all;
  }

  void print_mma() {
    const AsmOperands outputs = result();
    AsmOperands inputs;
    std::string lists = placeholders(0, outputs.size());
    for (std::size_t i = 0; i < 3; ++i) {
      const AsmOperands fragment = i < 2 ? factor(i) : words(i);
      lists += ", " + placeholders(outputs.size() + inputs.size(), fragment.size());
      append(inputs, fragment);
    }
    const bool doubles = dtype(0) == DType::f64;
    const auto instruction = [&](std::string_view shape, std::string_view operands) {
      return fmt::format("mma.sync.aligned.{0}.row.col.{1}.{2}.{2}.{1} {3};", shape,
                         sum_type(dtype(2)), matrix_type(dtype(0)), operands);
    };
    std::string text = instruction(
        outputs.size() == 2 ? "m8n8k4"
                            : fmt::format("m16n8k{}", doubles ? 8 : 32 / size_of(dtype(0))),
        lists);
    if (doubles && outputs.size() == 4 && ptx_capability(target_) < 90) {
      // Before sm_90 there is only the small shape. An output may share an input's register.
      text = "{ .reg .f64 s<4>; " + instruction("m8n8k4", "{s0, s1}, {%4}, {%8}, {%10, %11}") +
             instruction("m8n8k4", "{s2, s3}, {%5}, {%8}, {%12, %13}") +
             instruction("m8n8k4", "{s0, s1}, {%6}, {%9}, {s0, s1}") +
             instruction("m8n8k4", "{%2, %3}, {%7}, {%9}, {s2, s3}") +
             " mov.f64 %0, s0; mov.f64 %1, s1; }";
    }
    writer_.print_asm(text, outputs, inputs);
  }

  void print_matrix_move() {
    const bool loading = node_.op == Op::load_matrix;
    AsmOperands matrices = loading ? result() : words(2);
    const std::size_t count = matrices.size();
    const std::string form = fmt::format("matrix.sync.aligned.m8n8.x{}{}.shared.b16", count,
                                         attributes_[0] != 0 ? ".trans" : "");
    if (loading) {
      writer_.print_asm(fmt::format("ld{} {}, [%{}];", form, placeholders(0, count), count),
                        matrices, {address(0)});
    } else {
      matrices.push_back(address(0));
      emit(fmt::format("st{} [%{}], {};", form, count, placeholders(0, count)), matrices);
    }
  }

  void print_mbarrier() {
    AsmOperands inputs{address(0)};
    if (node_.operands.size() > 2) append(inputs, words(2));
    const char* text = "mbarrier.arrive.shared::cta.b64 _, [%0];";
    if (node_.op == Op::mbarrier_init) {
      text = "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;";
    } else if (node_.op == Op::mbarrier_expect) {
      text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;";
    } else if (node_.op == Op::mbarrier_wait) {
      // Looping inside the PTX keeps NVRTC from treating the warp as diverged.
      text =
          "{ .reg .pred ended; RETRY: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
          "@!ended bra RETRY; }";
    } else if (inputs.size() > 1) {
      text =
          "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
          "mbarrier.arrive.shared::cluster.b64 _, [remote]; }";
    }
    emit(text, inputs);
  }

  void print_tensor_copy() {
    const bool loading = node_.op == Op::tensor_load;
    AsmOperands inputs{writer_.tensor_map_address(node_.operands[0]), address(1)};
    if (loading) inputs.push_back(address(3));
    const std::size_t first = loading ? 5 : 3;
    const std::size_t rank = node_.operands.size() - first;
    const std::string box = fmt::format("[%0, {}]", placeholders(inputs.size(), rank));
    for (std::size_t i = 0; i < rank; ++i) append(inputs, words(first + i));
    const std::string copy = fmt::format("cp.async.bulk.tensor.{}d.", rank);
    // PTX 8.6 can name the block's own memory, without which sm_120 calls a subroutine.
    const bool own =
        loading && attributes_[0] == 0 && lowest_ptx_version(target_) >= PtxVersion{8, 6};
    const std::string load = fmt::format("{}shared::{}.global.mbarrier::complete_tx::bytes", copy,
                                         own ? "cta" : "cluster");
    if (!loading) {
      emit(fmt::format("{}global.shared::cta.bulk_group {}, [%1];", copy, box), inputs);
    } else if (attributes_[0] == 0) {
      emit(fmt::format("{} [%1], {}, [%2];", load, box), inputs);
    } else {
      emit(fmt::format("{{ .reg .b16 blocks; mov.b16 blocks, {}; "
                       "{}.multicast::cluster [%1], {}, [%2], blocks; }}",
                       attributes_[0], load, box),
           inputs);
    }
  }

  /// A descriptor holds, in units of 16 bytes: the start (bits 0-13), the step between panels
  /// (16-29) and the step between groups of eight rows (32-45). Bits 62-63 name the swizzle.
  AsmOperand wgmma_descriptor(std::size_t operand, std::size_t attribute) {
    const bool transposed = attributes_[attribute] != 0;
    const auto swizzle = static_cast<std::uint64_t>(attributes_[attribute + 1]);
    const std::uint64_t panel_step = transposed ? attributes_[attribute + 2] / 16 : 1;
    const std::uint64_t mode = swizzle == 128 ? 1 : 4 - swizzle / 32;
    return writer_.descriptor(node_, operand,
                              panel_step << 16 | (8 * swizzle / 16) << 32 | mode << 62);
  }

  void print_wgmma() {
    const AsmOperands sums = writer_.accumulators(node_.operands[0]);
    const bool a_in_shared = is_shared(4);
    AsmOperands inputs{writer_.number_if(node_.operands[1], 1), wgmma_descriptor(2, 0)};
    append(inputs, a_in_shared ? AsmOperands{wgmma_descriptor(4, 3)} : factor(4));
    const std::size_t count = sums.size();
    const std::size_t step = dtype(2) == DType::i8 && count > 16 ? 8 : 4;
    HEDDLE_REQUIRE(count % step == 0 && count <= 128, "kernel {}: wgmma cannot have {} columns",
                   kernel_.name, 2 * count);
    // Floats take a sign for each factor, and those of 16 bits a transposition for each tile.
    std::string modes = is_floating(dtype(2)) ? ", 1, 1" : "";
    if (size_of(dtype(2)) == 2) {
      if (a_in_shared) modes += fmt::format(", {}", attributes_[3]);
      modes += fmt::format(", {}", attributes_[0]);
    }
    writer_.print_asm(
        fmt::format("{{ .reg .pred add; setp.ne.u32 add, %{}, 0; "
                    "wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, %{}, add{}; }}",
                    count, 2 * count, 32 / size_of(dtype(2)), sum_type(dtype(0)),
                    matrix_type(dtype(4)), matrix_type(dtype(2)), placeholders(0, count),
                    placeholders(count + 2, inputs.size() - 2, !a_in_shared), count + 1, modes),
        sums, inputs);
  }

  const ir::Kernel& kernel_;
  const Target& target_;
  const Node& node_;
  const std::vector<std::int64_t>& attributes_;
  AsmWriter& writer_;
};

}  // namespace

void print_inline_ptx(const ir::Kernel& kernel, const Target& target, const Node& node,
                      AsmWriter& writer) {
  Spelling(kernel, target, node, writer).print();
}

std::string placeholders(std::size_t first, std::size_t count, bool braces) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i)
    text += fmt::format("{}%{}", i == 0 ? "" : ", ", first + i);
  return braces ? "{" + text + "}" : text;
}

int wide_access_bytes(const ir::Kernel& kernel, const Node& access) {
  constexpr int kWidest = 16;
  const bool loading = access.op == Op::load;
  const Type type = kernel.type(loading ? access.result() : access.operands[2]);
  const bool masked = access.operands.size() == (loading ? 3 : 4);
  const auto parameter =
      std::ranges::find(kernel.parameters, access.operands[0], &ir::Parameter::value);
  const bool aligned = (access.attributes[0] & ir::kAligned) != 0 &&
                       (parameter == kernel.parameters.end() || parameter->aligned);
  const bool wide = aligned && type.is_vector() && type.dtype != DType::boolean &&
                    !kernel.type(access.operands[1]).is_vector() &&
                    !(masked && kernel.type(access.operands.back()).is_vector());
  return wide ? std::min(type.bytes(), kWidest) : 0;
}

}  // namespace heddle::codegen
