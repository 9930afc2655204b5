// The parameters, arrays, loads and stores of CUDA C++ and HIP.
#include "base/fail.h"
#include "codegen/gpu_printer.h"
#include "codegen/inline_ptx.h"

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

std::string GpuPrinter::declare_parameter(const ir::Parameter& parameter) {
  const std::string id = name(parameter.value);
  const std::string element = scalar_type(type(parameter.value).dtype);
  if (kernel().kind(parameter.value) == Kind::data) return fmt::format("{} {}", element, id);
  if (parameter.small) line(fmt::format("{0}_size = (i32){0}_size;", id));
  // Never __restrict__: arguments may overlap, and read-only loads may cross await_previous.
  return fmt::format("{0}* {1}, i64 {1}_size", element, id);
}

void GpuPrinter::declare_shared() {
  if (kernel().shared.empty()) return;
  int alignment = 16;
  for (const ir::SharedArray& array : kernel().shared)
    alignment = std::max(alignment, array.alignment);
  declare(fmt::format("extern __shared__ __align__({}) u8 shared[];\n", alignment));
  const ir::SharedLayout layout = ir::shared_layout(kernel());
  for (std::size_t i = 0; i < kernel().shared.size(); ++i) {
    const ir::SharedArray& array = kernel().shared[i];
    const std::string id = name(array.value);
    line(fmt::format("{0}* const {1} = ({0}*)(shared + {2});", scalar_type(type(array.value).dtype),
                     id, layout.offsets[i]));
    describe_shared(array, layout.offsets[i]);
    if (array.count != ir::SharedArray::kDynamic) continue;
    line(fmt::format("const i64 {}_size = (shared_bytes - {}) / {};", id, layout.offsets[i],
                     type(array.value).bytes()));
  }
}

void GpuPrinter::declare_local() {
  for (const ir::LocalArray& array : kernel().local) {
    line(fmt::format("__align__(16) {} {}[{}];", scalar_type(type(array.value).dtype),
                     name(array.value), std::max<std::int64_t>(array.count, 1)));
  }
}

void GpuPrinter::print_access(const Node& node) {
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

void GpuPrinter::print_wide_access(const Node& node, ValueId value, const std::string& guard) {
  const bool loading = node.op == Op::load;
  const Words words = words_of(type(value));
  const int word_bytes = size_of(words.dtype);
  const int each = wide_access_bytes(kernel(), node) / word_bytes;
  const bool streaming = loading && (node.attributes[0] & ir::kStreaming) != 0 &&
                         kernel().kind(node.operands[0]) == Kind::global;
  const std::string chunk = fmt::format("Chunk_{}_{}", scalar_type(words.dtype), each);
  declare(fmt::format("struct __align__({}) {} {{ {} w[{}]; }};\n", each * word_bytes, chunk,
                      scalar_type(words.dtype), each));
  if (loading) line(fmt::format("{} {} = {{}};", type_name(type(value)), name(value)));
  for (int first = 0; first < words.count; first += each) {
    std::vector<std::string> parts;
    parts.reserve(each);
    for (int i = 0; i < each; ++i) parts.push_back(word(value, first + i));
    if (streaming && print_streaming_load(node, parts, first * word_bytes, guard)) continue;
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
