// Making one tensor of a field's values.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/data/collate.h>

namespace heddle::data {

/// One sample cannot be collated with the others.
class Misfit : public ValueError {
 public:
  Misfit(const std::string& message, std::size_t place) : ValueError(message), place(place) {}

  std::size_t place;  ///< In the batch.
};

/// One field of every sample in a batch.
struct Column {
  std::string name;  ///< Dotted; empty for the samples themselves.
  std::vector<const Value*> values;

  /// Throws `Misfit`, saying that the field `is` so at `place`, and `other` at `other_place`.
  [[noreturn]] void refuse(std::size_t place, std::string_view is, std::size_t other_place,
                           std::string_view other, std::string_view remedy) const;
};

/// Whether it is a number, or nested lists with nothing else in them.
bool holds_only_numbers(const Value& value);

/// Whether it asks for any.
inline bool pads(const Padding& padding) { return padding.value || !padding.fields.empty(); }
/// Throws `ValueError` for what makes no sense with any samples.
void require_sound(const Padding& padding);

/// The values are all tensors, or all hold only numbers.
Tensor stack_column(const Column& column, const Padding& padding);

}  // namespace heddle::data
