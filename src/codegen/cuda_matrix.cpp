// CUDA's tensor-core operations, asynchronous copies and their barriers, as inline PTX.
#include "base/fail.h"
#include "codegen/cuda_printer.h"

namespace heddle::codegen {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

template <class List>
void append(List& list, const List& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

CudaPrinter::AsmOperands CudaPrinter::word_operands(ValueId value, const char* modifier) {
  const Words words = words_of(type(value));
  AsmOperands operands;
  for (int i = 0; i < words.count; ++i)
    operands.push_back({modifier + register_class(words.dtype), word(value, i)});
  return operands;
}

CudaPrinter::AsmOperands CudaPrinter::register_operands(ValueId registers) {
  AsmOperands operands;
  for (int i = 0; i < definition(registers)->attributes[0]; ++i) {
    operands.push_back(
        {"+" + register_class(type(registers).dtype), fmt::format("{}[{}]", name(registers), i)});
  }
  return operands;
}

void CudaPrinter::print_mma(const Node& node) {
  line(fmt::format("{} {};", type_name(type(node.result())), name(node.result())));
  const AsmOperands outputs = word_operands(node.result(), "=");
  AsmOperands inputs;
  std::string lists = placeholders(0, outputs.size());
  for (const ValueId value : node.operands) {
    const AsmOperands words = word_operands(value, "");
    lists += ", " + placeholders(outputs.size() + inputs.size(), words.size());
    append(inputs, words);
  }
  const DType dtype = type(node.operands[0]).dtype;
  print_asm(fmt::format("mma.sync.aligned.{0}.row.col.{1}.{2}.{2}.{1} {3};",
                        dtype == DType::f64 ? "m8n8k4" : "m16n8k16", type(node.result()).dtype,
                        dtype, lists),
            outputs, inputs);
}

void CudaPrinter::print_matrix_move(const Node& node) {
  const bool loading = node.op == Op::load_matrix;
  const ValueId value = loading ? node.result() : node.operands[2];
  AsmOperands words = word_operands(value, loading ? "=" : "");
  const std::size_t count = words.size();
  const std::string form = fmt::format("matrix.sync.aligned.m8n8.x{}{}.shared.b16", count,
                                       node.attributes[0] != 0 ? ".trans" : "");
  if (loading) {
    line(fmt::format("{} {};", type_name(type(value)), name(value)));
    print_asm(fmt::format("ld{} {}, [%{}];", form, placeholders(0, count), count), words,
              {address(node, 0)});
  } else {
    words.push_back(address(node, 0));
    print_asm(fmt::format("st{} [%{}], {};", form, count, placeholders(0, count)), {}, words);
  }
}

void CudaPrinter::print_mbarrier(const Node& node) {
  AsmOperands inputs{address(node, 0)};
  if (node.operands.size() > 2) inputs.push_back({"r", operand(node, 2)});
  const char* text = "mbarrier.arrive.shared::cta.b64 _, [%0];";
  if (node.op == Op::mbarrier_init) {
    text = "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;";
  } else if (node.op == Op::mbarrier_expect) {
    text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;";
  } else if (node.op == Op::mbarrier_wait) {
    // Looping inside the PTX keeps the compiler from treating the warp as diverged.
    text =
        "{ .reg .pred ended; RETRY: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
        "@!ended bra RETRY; }";
  } else if (inputs.size() > 1) {
    text =
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [remote]; }";
  }
  print_asm(text, {}, inputs);
}

void CudaPrinter::print_tensor_copy(const Node& node) {
  const bool loading = node.op == Op::tensor_load;
  AsmOperands inputs{{"l", "&" + operand(node, 0)}, address(node, 1)};
  if (loading) inputs.push_back(address(node, 3));
  const std::size_t first = loading ? 5 : 3;
  const std::size_t rank = node.operands.size() - first;
  const std::string box = fmt::format("[%0, {}]", placeholders(inputs.size(), rank));
  for (std::size_t i = 0; i < rank; ++i) inputs.push_back({"r", operand(node, first + i)});
  std::string text = fmt::format("cp.async.bulk.tensor.{}d.", rank);
  if (!loading) {
    text += fmt::format("global.shared::cta.bulk_group {}, [%1];", box);
  } else if (node.attributes[0] == 0) {
    text += fmt::format("shared::cluster.global.mbarrier::complete_tx::bytes [%1], {}, [%2];", box);
  } else {
    text += fmt::format(
        "shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%1], {}, [%2], "
        "%{};",
        box, inputs.size());
    inputs.push_back({"h", fmt::format("(u16){}", node.attributes[0])});
  }
  print_asm(text, {}, inputs);
}

/// A descriptor holds, in units of 16 bytes: the start (bits 0-13), the step between panels (16-29)
/// and the step between groups of eight rows (32-45). Bits 62-63 name the swizzle.
CudaPrinter::AsmOperand CudaPrinter::wgmma_descriptor(const Node& node, std::size_t operand,
                                                      std::size_t attribute) {
  const bool transposed = node.attributes[attribute] != 0;
  const auto swizzle = static_cast<std::uint64_t>(node.attributes[attribute + 1]);
  const std::uint64_t panel_step = transposed ? node.attributes[attribute + 2] / 16 : 1;
  const std::uint64_t mode = swizzle == 128 ? 1 : 4 - swizzle / 32;
  const std::uint64_t fixed = panel_step << 16 | (8 * swizzle / 16) << 32 | mode << 62;
  return {"l", fmt::format("{:#x}ULL | (({}) & 0x3ffff) >> 4", fixed,
                           address(node, operand).expression)};
}

void CudaPrinter::print_wgmma(const Node& node) {
  const AsmOperands sums = register_operands(node.operands[0]);
  const bool a_in_shared = kernel().kind(node.operands[4]) == Kind::shared;
  AsmOperands inputs{{"r", "(u32)" + operand(node, 1)}, wgmma_descriptor(node, 2, 0)};
  append(inputs, a_in_shared ? AsmOperands{wgmma_descriptor(node, 4, 3)}
                             : word_operands(node.operands[4], ""));
  const std::size_t count = sums.size();
  HEDDLE_REQUIRE(count % 4 == 0 && count <= 128, "kernel {}: wgmma cannot have {} columns",
                 kernel().name, 2 * count);
  print_asm(
      fmt::format("{{ .reg .pred add; setp.ne.u32 add, %{0}, 0; "
                  "wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {3}, {4}, %{5}, add, 1, 1, "
                  "{6}{7}; }}",
                  count, 2 * count, type(node.operands[2]).dtype, placeholders(0, count),
                  placeholders(count + 2, inputs.size() - 2, !a_in_shared), count + 1,
                  a_in_shared ? fmt::format("{}, ", node.attributes[3]) : "", node.attributes[0]),
      sums, inputs);
}

void CudaPrinter::print_special(const Node& node) {
  const auto& attributes = node.attributes;
  // Naming the accumulators keeps the compiler from moving their uses across the instruction.
  const auto with_accumulators = [&](const std::string& text) {
    AsmOperands sums;
    for (const ValueId registers : node.operands) append(sums, register_operands(registers));
    print_asm(text, sums);
  };
  switch (node.op) {
    case Op::named_barrier:
      print_asm(
          fmt::format("bar.{} %0, {};", attributes[1] != 0 ? "sync" : "arrive", attributes[0]), {},
          {{"r", operand(node, 0)}});
      break;
    case Op::mma:
      print_mma(node);
      break;
    case Op::load_matrix:
    case Op::store_matrix:
      print_matrix_move(node);
      break;
    case Op::copy_async:
      print_asm(fmt::format("cp.async.{}.shared.global [%0], [%1], {}, %2;",
                            attributes[0] == 16 ? "cg" : "ca", attributes[0]),
                {},
                {address(node, 0),
                 address(node, 2),
                 {"r", fmt::format("{} ? {} : 0", operand(node, 4), attributes[0])}});
      break;
    case Op::copy_commit:
      print_asm("cp.async.commit_group;");
      break;
    case Op::copy_wait:
      print_asm(fmt::format("cp.async.wait_group {};", attributes[0]));
      break;
    case Op::mbarrier_init:
    case Op::mbarrier_arrive:
    case Op::mbarrier_expect:
    case Op::mbarrier_wait:
      print_mbarrier(node);
      break;
    case Op::tensor_load:
    case Op::tensor_store:
      print_tensor_copy(node);
      break;
    case Op::tensor_store_commit:
      print_asm("cp.async.bulk.commit_group;");
      break;
    case Op::tensor_store_wait:
      print_asm(fmt::format("cp.async.bulk.wait_group.read {};", attributes[0]));
      break;
    case Op::fence_async:
      print_asm("fence.proxy.async.shared::cta;");
      break;
    case Op::wgmma:
      print_wgmma(node);
      break;
    case Op::wgmma_fence:
      with_accumulators("wgmma.fence.sync.aligned;");
      break;
    case Op::wgmma_commit:
      print_asm("wgmma.commit_group.sync.aligned;");
      break;
    case Op::wgmma_wait:
      with_accumulators(fmt::format("wgmma.wait_group.sync.aligned {};", attributes[0]));
      break;
    case Op::register_budget:
      print_asm(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};",
                            attributes[1] != 0 ? "inc" : "dec", attributes[0]));
      break;
    case Op::cluster_rank:
      line(fmt::format("i32 {};", name(node.result())));
      print_asm("mov.u32 %0, %%cluster_ctarank;", {{"=r", name(node.result())}});
      break;
    case Op::cluster_send:
      print_asm(
          "{ .reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %3; "
          "mapa.shared::cluster.u32 done, %2, %3; "
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [done]; }",
          {},
          {address(node, 0),
           word_operands(node.operands[2], "")[0],
           address(node, 3),
           {"r", operand(node, 5)}});
      break;
    case Op::cluster_barrier:
      print_asm("barrier.cluster.arrive; barrier.cluster.wait;");
      break;
    case Op::release_next:
      print_asm("griddepcontrol.launch_dependents;");
      break;
    case Op::await_previous:
      print_asm("griddepcontrol.wait;");
      break;
    default:
      fail<InternalError>("codegen: cuda has no spelling for {}", ir::info(node.op).name);
  }
}

}  // namespace heddle::codegen
