#include "runtime/fault.h"

#include <algorithm>

#include "base/fail.h"

namespace heddle::runtime {

std::string describe_place(Location where, const ThreadPlace& place) {
  return fmt::format("{}:{}: thread ({}) of block ({})", where.file, where.line,
                     fmt::join(place.thread, ", "), fmt::join(place.block, ", "));
}

std::string describe_memory(const ir::Kernel& kernel, ir::ValueId memory) {
  const auto declared = [](std::string_view kind, Location where) {
    return fmt::format("the {} array of {}:{}", kind, where.file, where.line);
  };
  if (kernel.kind(memory) == ir::Kind::shared)
    return declared("shared",
                    std::ranges::find(kernel.shared, memory, &ir::SharedArray::value)->location);
  if (kernel.kind(memory) == ir::Kind::local)
    return declared("local",
                    std::ranges::find(kernel.local, memory, &ir::LocalArray::value)->location);
  return fmt::format("argument {}",
                     std::ranges::find(kernel.parameters, memory, &ir::Parameter::value)->argument);
}

std::string describe_element(const ElementPlace& element) {
  return fmt::format("element {} of {} (address {:#x})", element.index, element.memory,
                     element.address);
}

std::string out_of_bounds(std::string_view access, const ElementPlace& element, std::int64_t size) {
  return fmt::format("{} out of bounds: {}, which has {} elements", access,
                     describe_element(element), size);
}

void throw_fault(std::string_view kernel, Location where, const ThreadPlace& place,
                 std::string_view problem) {
  fail<KernelError>("kernel {}: {} {}", kernel, describe_place(where, place), problem);
}

}  // namespace heddle::runtime
