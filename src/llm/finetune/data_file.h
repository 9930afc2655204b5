// A whole data file, checked and encoded.
#pragma once

#include "llm/finetune/encoder.h"

namespace heddle::llm::tuning {

struct DataFile {
  /// Throws as `read_examples` does.
  DataFile(const std::string& path, const Encoder& encoder);

  /// Moves the examples out of the rows.
  std::vector<Example> take_examples();
  /// Moves those of a share of the rows out: at least one, and not all. A row's examples stay
  /// together, as they share turns.
  std::vector<Example> take_share(double fraction, std::uint64_t seed);

  std::vector<std::vector<Example>> rows;
  /// Of the file's text.
  std::string hash;
};

}  // namespace heddle::llm::tuning
