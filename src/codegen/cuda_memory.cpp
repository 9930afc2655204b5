// CUDA's loads and stores, and the operands of inline PTX.
#include "base/fail.h"
#include "codegen/cuda_printer.h"

namespace heddle::codegen {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

/// The mask is an access's last operand, where it has one.
std::optional<ValueId> mask_of(const Node& node) {
  if (node.operands.size() == (node.op == Op::load ? 3 : 4)) return node.operands.back();
  return std::nullopt;
}

}  // namespace

AsmOperands CudaPrinter::input_words(ValueId value) {
  const Words words = words_of(type(value));
  AsmOperands operands;
  for (int i = 0; i < words.count; ++i)
    operands.push_back({register_class(words.dtype), word(value, i)});
  return operands;
}

AsmOperands CudaPrinter::output_words(ValueId value) {
  line(fmt::format("{} {};", type_name(type(value)), name(value)));
  AsmOperands operands = input_words(value);
  for (AsmOperand& output : operands) output.constraint.insert(0, "=");
  return operands;
}

AsmOperands CudaPrinter::accumulators(ValueId registers) {
  AsmOperands operands;
  for (int i = 0; i < definition(registers)->attributes[0]; ++i) {
    operands.push_back(
        {"+" + register_class(type(registers).dtype), fmt::format("{}[{}]", name(registers), i)});
  }
  return operands;
}

AsmOperand CudaPrinter::number_if(ValueId condition, int number) {
  return {"r", fmt::format("{} ? {} : 0", name(condition), number)};
}

AsmOperand CudaPrinter::tensor_map_address(ValueId map) { return {"l", "&" + name(map)}; }

AsmOperand CudaPrinter::descriptor(const Node& node, std::size_t first, std::uint64_t fixed) {
  return {"l", fmt::format("{:#x}ULL | (({}) & 0x3ffff) >> 4", fixed,
                           address(node, first, 0).expression)};
}

AsmOperand CudaPrinter::address(const Node& node, std::size_t first, int extra_bytes) {
  const ValueId memory = node.operands[first];
  const std::string index = operand(node, first + 1);
  if (kernel().kind(memory) == Kind::shared) {
    return {"r", fmt::format("{}_address + (u32){} * {} + {}", name(memory), index,
                             type(memory).bytes(), extra_bytes)};
  }
  return {"l", fmt::format("__cvta_generic_to_global((u8*)({} + {}) + {})", name(memory), index,
                           extra_bytes)};
}

void CudaPrinter::print_access(const Node& node) {
  const ValueId value = node.op == Op::load ? node.result() : node.operands[2];
  const auto mask = mask_of(node);
  if (wide_access_bytes(kernel(), node) > 0) {
    print_wide_access(node, value, mask ? name(*mask) : "");
    return;
  }
  const ValueId index = node.operands[1];
  const auto element = [&](int i) {
    if (type(index).is_vector() || i == 0)
      return fmt::format("{}[{}]", operand(node, 0), lane(index, i));
    return fmt::format("({} + {})[{}]", operand(node, 0), name(index), i);
  };
  if (node.op == Op::load) {
    define_lanes(value, [&](int i) {
      return mask ? fmt::format("({} ? {} : ({})0)", lane(*mask, i), element(i),
                                scalar_type(type(value).dtype))
                  : element(i);
    });
    return;
  }
  for (int i = 0; i < type(value).lanes; ++i) {
    line(fmt::format("{}{} = {};", mask ? "if (" + lane(*mask, i) + ") " : "", element(i),
                     lane(value, i)));
  }
}

void CudaPrinter::print_wide_access(const Node& node, ValueId value, const std::string& guard) {
  const bool loading = node.op == Op::load;
  const Words words = words_of(type(value));
  const int word_bytes = size_of(words.dtype);
  const int each = wide_access_bytes(kernel(), node) / word_bytes;
  const bool streaming = loading && (node.attributes[0] & ir::kStreaming) != 0 &&
                         kernel().kind(node.operands[0]) == Kind::global;
  const std::string chunk = fmt::format("Chunk_{}_{}", scalar_type(words.dtype), each);
  declarations_.insert(fmt::format("struct __align__({}) {} {{ {} w[{}]; }};\n", each * word_bytes,
                                   chunk, scalar_type(words.dtype), each));
  if (loading) line(fmt::format("{} {} = {{}};", type_name(type(value)), name(value)));
  for (int first = 0; first < words.count; first += each) {
    std::vector<std::string> parts;
    parts.reserve(each);
    for (int i = 0; i < each; ++i) parts.push_back(word(value, first + i));
    if (streaming) {
      AsmOperands outputs;
      for (const std::string& part : parts)
        outputs.push_back({(guard.empty() ? "=" : "+") + register_class(words.dtype), part});
      AsmOperands inputs{address(node, 0, first * word_bytes)};
      std::string text = fmt::format("{}{}.b{} {}, [%{}];", kStreamingLoad,
                                     each > 1 ? fmt::format(".v{}", each) : "", 8 * word_bytes,
                                     placeholders(0, each, each > 1), each);
      if (!guard.empty()) {
        text = fmt::format("{{ .reg .pred p; setp.ne.u32 p, %{}, 0; @p {} }}", each + 1, text);
        inputs.push_back({"r", "(u32)" + guard});
      }
      print_asm(text, outputs, inputs);
      continue;
    }
    const std::string place = fmt::format("(({}*)({} + {}))[{}]", chunk, operand(node, 0),
                                          operand(node, 1), first / each);
    std::string text = fmt::format("{} = {}{{{{{}}}}};", place, chunk, fmt::join(parts, ", "));
    if (loading) {
      text = fmt::format("const {} chunk = {};", chunk, place);
      for (int i = 0; i < each; ++i) text += fmt::format(" {} = chunk.w[{}];", parts[i], i);
    }
    line(fmt::format("{}{{ {} }}", guard.empty() ? "" : "if (" + guard + ") ", text));
  }
}

}  // namespace heddle::codegen
