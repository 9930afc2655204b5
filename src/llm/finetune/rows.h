// The rows of a data file as JSON objects, whatever its format.
#pragma once

#include <cstdint>
#include <functional>

#include "data/text_file.h"
#include "io/ordered_json.h"

namespace heddle::llm::tuning {

using Json = io::OrderedJson;

/// Throws `ValueError` where the row is malformed, which leaves the later ones readable.
using ParseRow = std::function<Json()>;
using VisitRow = std::function<void(std::int64_t line, const ParseRow& parse)>;

/// The content tells JSON Lines, a JSON array and CSV apart. Throws `ValueError` where the file
/// cannot be cut into rows.
void for_each_row(const data::TextFile& file, const VisitRow& visit);

}  // namespace heddle::llm::tuning
