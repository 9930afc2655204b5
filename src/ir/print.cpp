#include <unordered_map>

#include "base/fail.h"
#include "ir/evaluate.h"
#include "ir/kernel.h"

namespace heddle::ir {
namespace {

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string print() {
    std::vector<std::string> parameters;
    parameters.reserve(kernel_.parameters.size());
    for (const Parameter& parameter : kernel_.parameters) {
      parameters.push_back(declare(parameter.value) + (parameter.writable ? " writable" : "") +
                           (parameter.aligned ? " aligned" : "") +
                           (parameter.small ? " small" : ""));
    }
    text_ = fmt::format("kernel {}({}) block [{}]", kernel_.name, fmt::join(parameters, ", "),
                        fmt::join(kernel_.block, ", "));
    if (kernel_.cluster > 1) text_ += fmt::format(" cluster {}", kernel_.cluster);
    if (kernel_.resident_blocks > 0) text_ += fmt::format(" resident {}", kernel_.resident_blocks);
    text_ += " {\n";
    for (const SharedArray& array : kernel_.shared) {
      const bool dynamic = array.count == SharedArray::kDynamic;
      text_ += fmt::format("  {}[{}] align {}\n", declare(array.value),
                           dynamic ? "dynamic" : std::to_string(array.count), array.alignment);
    }
    for (const LocalArray& array : kernel_.local)
      text_ += fmt::format("  {}[{}]\n", declare(array.value), array.count);
    print_nodes(kernel_.body, "  ");
    return text_ + "}\n";
  }

 private:
  /// Values are numbered in order of appearance, so that like kernels read alike.
  std::string name(ValueId value) {
    return fmt::format("%{}", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  std::string declare(ValueId value) {
    constexpr std::array kKinds{"", "global ", "shared ", "registers ", "tensor_map ", "local "};
    return fmt::format("{}: {}{}", name(value), kKinds.at(static_cast<int>(kernel_.kind(value))),
                       to_string(kernel_.type(value)));
  }

  std::string list(const std::vector<ValueId>& values, bool declaring) {
    std::string text;
    for (const ValueId value : values) {
      text += (text.empty() ? "" : ", ") + (declaring ? declare(value) : name(value));
    }
    return text;
  }

  void print_nodes(const Region& region, const std::string& indent) {
    for (const Node& node : region.nodes) {
      text_ += indent;
      if (!node.results.empty()) text_ += list(node.results, true) + " = ";
      text_ += info(node.op).name;
      if (!node.operands.empty()) text_ += " " + list(node.operands, false);
      if (node.op == Op::constant) {
        text_ += " " + number_text(kernel_.type(node.result()).dtype, node.attributes[0]);
      } else if (info(node.op).signature == Signature::message) {
        text_ += fmt::format(" {:?}", kernel_.messages.at(node.attributes[0]));
      } else if (!node.attributes.empty()) {
        text_ += fmt::format(" [{}]", fmt::join(node.attributes, ", "));
      }
      for (const Region& inner : node.regions) {
        if (!inner.arguments.empty()) text_ += " (" + list(inner.arguments, true) + ")";
        text_ += " {\n";
        print_nodes(inner, indent + "  ");
        text_ += indent + "}";
      }
      text_ += "\n";
    }
    if (!region.yields.empty()) text_ += indent + "yield " + list(region.yields, false) + "\n";
  }

  const Kernel& kernel_;
  std::unordered_map<ValueId, std::size_t> numbers_;
  std::string text_;
};

}  // namespace

std::string to_string(const Kernel& kernel) { return Printer(kernel).print(); }

}  // namespace heddle::ir
