// CUDA's loads, stores and atomics.
#include <algorithm>

#include "base/fail.h"
#include "codegen/cuda_printer.h"

namespace heddle::codegen {

using ir::Atomic;
using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

constexpr int kWidestAccess = 16;

/// The mask is an access's last operand, where it has one.
std::optional<ValueId> mask_of(const Node& node) {
  if (node.operands.size() == (node.op == Op::load ? 3 : 4)) return node.operands.back();
  return std::nullopt;
}

}  // namespace

const char* CudaPrinter::scope_name(std::int64_t scope) {
  return std::array{"cta", "gpu", "sys"}.at(scope);
}

CudaPrinter::AsmOperand CudaPrinter::address(const Node& node, std::size_t first, int extra_bytes) {
  const ValueId memory = node.operands[first];
  const std::string index = operand(node, first + 1);
  if (kernel().kind(memory) == Kind::shared) {
    return {"r", fmt::format("{}_address + (u32){} * {} + {}", name(memory), index,
                             type(memory).bytes(), extra_bytes)};
  }
  return {"l", fmt::format("__cvta_generic_to_global((u8*)({} + {}) + {})", name(memory), index,
                           extra_bytes)};
}

bool CudaPrinter::is_wide_access(const Node& node, ValueId value) const {
  const auto mask = mask_of(node);
  const auto parameter =
      std::ranges::find(kernel().parameters, node.operands[0], &ir::Parameter::value);
  const bool aligned = (node.attributes[0] & ir::kAligned) != 0 &&
                       (parameter == kernel().parameters.end() || parameter->aligned);
  return aligned && type(value).is_vector() && type(value).dtype != DType::boolean &&
         !type(node.operands[1]).is_vector() && !(mask && type(*mask).is_vector());
}

void CudaPrinter::print_access(const Node& node) {
  const ValueId value = node.op == Op::load ? node.result() : node.operands[2];
  const auto mask = mask_of(node);
  if (is_wide_access(node, value)) {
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
  const int each = std::min(words.count, kWidestAccess / word_bytes);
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
      // ptxas keeps a relaxed load where it stands, above a griddepcontrol.wait too.
      AsmOperands outputs;
      for (const std::string& part : parts)
        outputs.push_back({(guard.empty() ? "=" : "+") + register_class(words.dtype), part});
      AsmOperands inputs{address(node, 0, first * word_bytes)};
      std::string text = fmt::format("ld.relaxed.gpu.global.L1::no_allocate{}.b{} {}, [%{}];",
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

void CudaPrinter::print_atomic(const Node& node) {
  constexpr std::array kNames{"", "exch", "cas", "add", "min", "max", "and", "or", "xor"};
  constexpr std::array kOrders{"relaxed", "acquire", "release", "acq_rel"};
  const auto kind = static_cast<Atomic>(node.attributes[0]);
  const DType dtype = type(node.result()).dtype;
  const std::string constraint = register_class(dtype);
  const char* space = kernel().kind(node.operands[0]) == Kind::shared ? "shared" : "global";
  const char* scope = scope_name(node.attributes[2]);
  const int bits = 8 * size_of(dtype);
  line(fmt::format("{} {};", scalar_type(dtype), name(node.result())));
  const AsmOperands result{{"=" + constraint, name(node.result())}};
  AsmOperands inputs{address(node, 0)};
  if (kind == Atomic::load) {
    print_asm(fmt::format("ld.{}.{}.{}.b{} %0, [%1];", kOrders.at(node.attributes[1] % 2), scope,
                          space, bits),
              result, inputs);
    return;
  }
  char letter = 'b';
  if (kind == Atomic::add) letter = is_floating(dtype) ? 'f' : 'u';
  if (kind == Atomic::min || kind == Atomic::max) letter = is_signed_integer(dtype) ? 's' : 'u';
  if (kind == Atomic::compare_exchange) inputs.push_back({constraint, operand(node, 3)});
  inputs.push_back({constraint, operand(node, 2)});
  print_asm(fmt::format("atom.{}.{}.{}.{}.{}{} %0, [%1], {};", kOrders.at(node.attributes[1]),
                        scope, space, kNames.at(node.attributes[0]), letter, bits,
                        placeholders(2, inputs.size() - 1, false)),
            result, inputs);
}

void CudaPrinter::print_prefetch(const Node& node) {
  if (kernel().kind(node.operands[0]) == ir::Kind::shared) return;  // No cache is nearer.
  constexpr int kLineBytes = 128;
  const auto bytes = static_cast<int>(node.attributes[0]);
  if (bytes > kLineBytes && target_.has(Feature::tensor_copy)) {
    // The bulk form moves whole 16-byte units; rounding both ends down stays in the allocation.
    print_asm(fmt::format("cp.async.bulk.prefetch.L2.global [%0], {};", bytes / 16 * 16), {},
              {{"l", address(node, 0).expression + " & ~15ULL"}});
    return;
  }
  for (int offset = 0; offset < bytes; offset += kLineBytes) {
    print_asm("prefetch.global.L2 [%0];", {}, {address(node, 0, offset)});
  }
}

}  // namespace heddle::codegen
