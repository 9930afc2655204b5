#include "ir/message.h"

#include <fmt/args.h>

#include <deque>
#include <memory>

#include "base/fail.h"
#include "ir/evaluate.h"

namespace heddle::ir {
namespace {

/// Keeps the lanes that its arguments refer to.
class Arguments {
 public:
  template <class T, class Decode>
  void add(std::span<const std::uint64_t> bits, Decode decode) {
    const auto lanes = std::make_shared<std::deque<T>>();
    for (const std::uint64_t lane : bits) lanes->push_back(static_cast<T>(decode(lane)));
    kept_.push_back(lanes);
    store_.push_back(fmt::join(*lanes, ", "));
  }

  std::string format(std::string_view text) const { return fmt::vformat(text, store_); }

 private:
  std::vector<std::shared_ptr<void>> kept_;
  fmt::dynamic_format_arg_store<fmt::format_context> store_;
};

}  // namespace

int Message::lanes() const {
  int total = 0;
  for (const Type type : types) total += type.lanes;
  return total;
}

std::string Message::text(std::span<const std::uint64_t> bits) const {
  HEDDLE_REQUIRE(lanes() <= kMostLanes, "a message takes at most {} lanes in all, not {}",
                 kMostLanes, lanes());
  Arguments arguments;
  for (const Type type : types) {
    const auto own = bits.first(type.lanes);
    bits = bits.subspan(type.lanes);
    const auto real = [&](std::uint64_t lane) { return as_real(type.dtype, lane); };
    const auto integer = [&](std::uint64_t lane) { return as_integer(type.dtype, lane); };
    if (type.dtype == DType::f64) {
      arguments.add<double>(own, real);
    } else if (is_floating(type.dtype)) {
      arguments.add<float>(own, real);
    } else if (type.dtype == DType::boolean) {
      arguments.add<bool>(own, integer);
    } else if (is_signed_integer(type.dtype)) {
      arguments.add<std::int64_t>(own, integer);
    } else {
      arguments.add<std::uint64_t>(own, integer);
    }
  }
  try {
    return arguments.format(format);
  } catch (const fmt::format_error& error) {
    fail("the format {:?} does not fit its {} values: {}", format, types.size(), error.what());
  }
}

}  // namespace heddle::ir
