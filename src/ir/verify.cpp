// The rules that span nodes: scopes, definitions and the kernel's own properties.
#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

bool writes_first_operand(const Node& node) {
  if (node.op == Op::atomic) return node.attributes[0] != static_cast<int>(Atomic::load);
  return node.op == Op::store || node.op == Op::tensor_store;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), states_(kernel.values.size()) {}

  void run() {
    constexpr int kLargestBlock = 1 << 16;
    require(
        std::ranges::all_of(kernel_.block,
                            [](int size) { return size > 0 && size <= kLargestBlock; }) &&
            std::int64_t{kernel_.block[0]} * kernel_.block[1] * kernel_.block[2] <= kLargestBlock,
        "a block must have from 1 to 65536 threads");
    require(kernel_.cluster >= 1 && kernel_.cluster <= 8, "a cluster must have from 1 to 8 blocks");
    require(kernel_.resident_blocks >= 0, "the number of resident blocks is negative");
    for (const ValueInfo& value : kernel_.values) {
      require(is_power_of_two(value.type.lanes) && value.type.lanes <= 64,
              "a vector must have 2, 4, 8, 16, 32 or 64 lanes");
    }
    for (const Parameter& parameter : kernel_.parameters) {
      define(parameter.value);
      const Kind kind = kernel_.kind(parameter.value);
      require((kind == Kind::data || kind == Kind::global || kind == Kind::tensor_map) &&
                  !kernel_.type(parameter.value).is_vector(),
              "a parameter must be a scalar, a buffer of scalars or a tensor map");
    }
    int dynamic_arrays = 0;
    for (const SharedArray& array : kernel_.shared) {
      define(array.value);
      dynamic_arrays += array.count == SharedArray::kDynamic ? 1 : 0;
      require(
          kernel_.kind(array.value) == Kind::shared && !kernel_.type(array.value).is_vector() &&
              array.count >= SharedArray::kDynamic && array.count < 1LL << 31 &&
              is_power_of_two(array.alignment) && array.alignment >= 16 && array.alignment <= 1024,
          "a shared array must have under 2^31 scalars, aligned to a power of two from 16 to 1024");
    }
    require(dynamic_arrays <= 1, "only one shared array can be dynamic");
    for (const LocalArray& array : kernel_.local) {
      define(array.value);
      require(kernel_.kind(array.value) == Kind::local && !kernel_.type(array.value).is_vector() &&
                  array.count >= 0 && array.count < 1LL << 31,
              "a local array must have under 2^31 scalars");
    }
    require(kernel_.body.arguments.empty() && kernel_.body.yields.empty(),
            "the body must take and yield no value");
    before_await_ = contains(kernel_.body, Op::await_previous);
    check(kernel_.body);
  }

 private:
  enum class State : std::uint8_t { undefined, visible, ended };

  void require(bool condition, std::string_view problem) const {
    if (condition) return;
    if (node_ == nullptr) fail("kernel {}: {}", kernel_.name, problem);
    fail("kernel {}: {} at {}:{}: {}", kernel_.name, info(node_->op).name, node_->location.file,
         node_->location.line, problem);
  }

  bool has_state(ValueId value, State state) const {
    return value >= 0 && static_cast<std::size_t>(value) < states_.size() &&
           states_[value] == state;
  }

  void define(ValueId value) {
    require(has_state(value, State::undefined), "a value is unknown or defined twice");
    states_[value] = State::visible;
    visible_.push_back(value);
  }

  void use(const std::vector<ValueId>& values) const {
    for (const ValueId value : values) {
      require(has_state(value, State::visible), "a value is used where it is not defined");
    }
  }

  void require_data(const std::vector<ValueId>& values) const {
    for (const ValueId value : values)
      require(kernel_.kind(value) == Kind::data, "a region cannot take or yield memory");
  }

  void check(const Region& region) {
    const std::size_t outer_count = visible_.size();
    for (const ValueId argument : region.arguments) define(argument);
    require_data(region.arguments);
    for (const Node& node : region.nodes) {
      node_ = &node;
      use(node.operands);
      for (const Region& inner : node.regions) check(inner);
      node_ = &node;
      for (const ValueId result : node.results) define(result);
      verify_node(kernel_, node);
      check_effects(node, &region == &kernel_.body);
    }
    use(region.yields);
    require_data(region.yields);
    for (; visible_.size() > outer_count; visible_.pop_back())
      states_[visible_.back()] = State::ended;
  }

  void check_effects(const Node& node, bool outermost) {
    if (node.op == Op::await_previous) {
      require(outermost, "it must stand outside every branch and loop");
      before_await_ = false;
    }
    if (node.op == Op::registers) register_counts_.emplace_back(node.result(), node.attributes[0]);
    if (node.op == Op::read_register || node.op == Op::write_register) {
      const auto array =
          std::ranges::find(register_counts_, node.operands[0], &RegisterCount::first);
      require(array != register_counts_.end() && node.attributes[0] < array->second,
              "the index is past the last register");
    }
    if (!writes_first_operand(node)) return;
    const auto parameter =
        std::ranges::find(kernel_.parameters, node.operands[0], &Parameter::value);
    if (parameter == kernel_.parameters.end()) return;
    require(parameter->writable, "the buffer is read-only");
    require(!before_await_, "global memory is written before await_previous");
  }

  using RegisterCount = std::pair<ValueId, std::int64_t>;

  const Kernel& kernel_;
  std::vector<State> states_;
  std::vector<ValueId> visible_;
  std::vector<RegisterCount> register_counts_;
  const Node* node_ = nullptr;
  bool before_await_ = false;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace heddle::ir
