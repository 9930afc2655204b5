// Joining samples into a batch.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <heddle/data/value.h>

namespace heddle::data {

/// Which tensors and lists of numbers grow along their first axis to the longest in the batch.
struct Padding {
  /// What fills every such field that `fields` does not name. Without it, those are not padded.
  std::optional<Scalar> value = {};
  /// What fills each of these, which must exist. A nested field's name is dotted: "chosen.ids".
  std::map<std::string, Scalar> fields = {};
  /// The length is rounded up to this, so that batches have fewer shapes.
  std::int64_t multiple_of = 1;
  /// Whether the filling comes before the values.
  bool left = false;
};

/// Joins records field by field. Tensors are stacked. Numbers, and lists of them, become a tensor
/// of bool, i64 or f64. Anything else, such as text or a list of records, becomes a list with an
/// item for each sample. Throws `ValueError` naming the field and the sample that does not fit.
Batch default_collate(const std::vector<Sample>& samples, const Padding& padding = {});

}  // namespace heddle::data
