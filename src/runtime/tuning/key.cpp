#include "runtime/tuning/key.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "runtime/device_state.h"
#include "runtime/program.h"

namespace heddle::autotune {
namespace {

// Kernels are specialised on whether a buffer starts at a multiple of this.
constexpr int kKeyAlignment = 16;

const Shape& shape_in_key(const Operand& operand) {
  return operand.key_shape ? *operand.key_shape : operand.view.shape();
}

/// Calls `visit(j, distance in bytes)` for each earlier operand that shares written memory with
/// operand `i`. A candidate that is right on separate buffers may be wrong in place.
template <class Visit>
void for_each_alias(const Call& call, std::size_t i, Visit visit) {
  const Operand& own = call.operands[i];
  for (std::size_t j = 0; j < i; ++j) {
    const Operand& other = call.operands[j];
    if ((own.use != Use::read || other.use != Use::read) &&
        own.view.buffer().overlaps(other.view.buffer())) {
      visit(j, start_of(own.view.buffer()) - start_of(other.view.buffer()));
    }
  }
}

std::string describe_operand(const Call& call, std::size_t i) {
  const Operand& operand = call.operands[i];
  const View& view = operand.view;
  if (!view.defined()) return "none";
  constexpr std::array kUses{"read", "write", "update"};
  std::string text =
      fmt::format("{} {}{} strides {}", kUses.at(static_cast<int>(operand.use)), view.dtype(),
                  heddle::to_string(shape_in_key(operand)), heddle::to_string(view.strides()));
  if (start_of(view.buffer()) % kKeyAlignment != 0) text += " unaligned";
  for_each_alias(call, i, [&](std::size_t j, std::int64_t distance) {
    text += fmt::format(" at operand {}{:+}", j, distance);
  });
  return text;
}

}  // namespace

std::string describe_device(const Device& device) {
  const Target& t = device.target();
  return fmt::format(
      "{}; {} {}, processors {}, subgroup {}, shared {}, vectors {}x{}, caches {} {}, features "
      "{}{}",
      device.description(), t.backend, t.architecture, t.processors, t.subgroup_size,
      t.shared_bytes, t.vector_registers, t.vector_bytes, t.l1_bytes, t.l2_bytes, t.features,
      t.checks_bounds ? ", bounds checks" : "");
}

std::int64_t start_of(const AnyBuffer& buffer) {
  const void* address = runtime::address_of(buffer);
  return address != nullptr ? reinterpret_cast<std::intptr_t>(address)
                            : runtime::Access::offset(buffer);
}

std::vector<std::int64_t> signature_of(const Device& device, const Call& call) {
  constexpr std::int64_t kEnd = -1;
  std::vector<std::int64_t> words;
  words.reserve(2 + 12 * call.operands.size() + call.attributes.size());
  const auto add_list = [&](const auto& list) {
    words.push_back(std::ssize(list));
    words.insert(words.end(), list.begin(), list.end());
  };
  words.push_back(reinterpret_cast<std::intptr_t>(&runtime::Access::state(device)));
  add_list(call.attributes);
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const Operand& operand = call.operands[i];
    if (operand.view.defined()) {
      words.insert(words.end(),
                   {static_cast<int>(operand.use), static_cast<int>(operand.view.dtype()),
                    start_of(operand.view.buffer()) % kKeyAlignment != 0 ? 1 : 0});
      add_list(shape_in_key(operand));
      add_list(operand.view.strides());
      for_each_alias(call, i, [&](std::size_t j, std::int64_t distance) {
        words.insert(words.end(), {static_cast<std::int64_t>(j), distance});
      });
    }
    words.push_back(kEnd);
  }
  return words;
}

Report blank_report(const std::string& operation, const std::vector<Candidate>& candidates,
                    const Device& device, const Call& call) {
  std::vector<std::string> parts;
  parts.reserve(call.operands.size() + 1);
  for (std::size_t i = 0; i < call.operands.size(); ++i) parts.push_back(describe_operand(call, i));
  if (!call.attributes.empty()) parts.push_back("attributes " + heddle::to_string(call.attributes));
  Report report{.operation = operation,
                .device = describe_device(device),
                .build = build_name(),
                .call = fmt::format("{}", fmt::join(parts, "; "))};
  for (const Candidate& candidate : candidates) report.trials.push_back({candidate});
  report.trials.front().verdict = Verdict::reference;
  return report;
}

std::string key_of(const Report& report) {
  std::string key =
      fmt::format("{}\n{}\n{}\n{}", report.operation, report.build, report.device, report.call);
  for (const Trial& trial : report.trials)
    key += fmt::format("\n{} {}", trial.candidate.name, trial.candidate.revision);
  return key;
}

std::size_t winner_index(const Report& report) {
  const auto found = std::ranges::find_if(
      report.trials, [&](const Trial& trial) { return trial.candidate.name == report.winner; });
  return found == report.trials.end() ? 0 : found - report.trials.begin();
}

}  // namespace heddle::autotune
