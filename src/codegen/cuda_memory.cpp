// CUDA's streaming loads, and the operands of inline PTX.
#include "base/fail.h"
#include "codegen/cuda_printer.h"
#include "ir/evaluate.h"

namespace heddle::codegen {

using ir::Kind;
using ir::Node;
using ir::ValueId;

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

/// A constant part of the index is added last, so that the steps of a product share the rest.
AsmOperand CudaPrinter::descriptor(const Node& node, std::size_t first, std::uint64_t fixed) {
  const ValueId memory = node.operands[first];
  const int size = type(memory).bytes();
  ValueId index = node.operands[first + 1];
  std::int64_t bytes = 0;
  for (const Node* sum = definition(index); sum != nullptr && sum->op == ir::Op::add;
       sum = definition(index)) {
    const Node* term = definition(sum->operands[1]);
    if (term == nullptr || term->op != ir::Op::constant) break;
    const std::int64_t step = ir::as_integer(type(index).dtype, term->attributes[0]) * size;
    if (step < 0 || step % 16 != 0) break;
    bytes += step;
    index = sum->operands[0];
  }
  return {"l",
          fmt::format("{:#x}ULL | (u32)((({}_address + (u32){} * {}) >> 4 & 0x3fff) + {:#x}u) ",
                      fixed & ~0xffffffffULL, name(memory), name(index), size,
                      static_cast<std::uint32_t>(fixed) + bytes / 16)};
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

bool CudaPrinter::print_streaming_load(const Node& node, const std::vector<std::string>& words,
                                       int first_byte, const std::string& guard) {
  const DType dtype = words_of(type(node.result())).dtype;
  const std::size_t count = words.size();
  AsmOperands outputs;
  for (const std::string& word : words)
    outputs.push_back({(guard.empty() ? "=" : "+") + register_class(dtype), word});
  AsmOperands inputs{address(node, 0, first_byte)};
  std::string text = fmt::format("{}{}.b{} {}, [%{}];", kStreamingLoad,
                                 count > 1 ? fmt::format(".v{}", count) : "", 8 * size_of(dtype),
                                 placeholders(0, count, count > 1), count);
  if (!guard.empty()) {
    text = fmt::format("{{ .reg .pred p; setp.ne.u32 p, %{}, 0; @p {} }}", count + 1, text);
    inputs.push_back({"r", "(u32)" + guard});
  }
  print_asm(text, outputs, inputs);
  return true;
}

}  // namespace heddle::codegen
