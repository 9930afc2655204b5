#include <heddle/base/small_vector.h>

#include <stdexcept>

#include <fmt/format.h>

namespace heddle::detail {

void refuse_position(std::size_t position, std::size_t size) {
  throw std::out_of_range(fmt::format("a list of {} has no position {}", size, position));
}

}  // namespace heddle::detail
