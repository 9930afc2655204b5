// What an `adapter_config.json` says.
#pragma once

#include <optional>

#include <heddle/nn/layers.h>

#include "llm/adapters/pattern.h"
#include "llm/config.h"

namespace heddle::llm {

/// Layers' names are spelled as in the adapter's tensors.
class AdapterSettings {
 public:
  /// Throws `UnsupportedError` naming an option that Heddle lacks or does not know.
  explicit AdapterSettings(const std::string& path);

  bool targets(std::string_view layer) const;
  std::int64_t rank(std::string_view layer) const;
  /// Without its matrices.
  nn::Lora lora(std::string_view layer) const;

 private:
  /// A pattern, or the ends of names.
  struct Choice {
    static Choice read(const Config& config, const char* key, bool is_pattern);
    bool has(std::string_view layer) const;

    std::optional<LayerPattern> pattern;
    std::vector<std::string> ends;
  };
  /// The first exception that matches counts.
  struct ByLayer {
    double of(std::string_view layer) const;

    double usual = 0;
    std::vector<std::pair<LayerPattern, double>> exceptions;
  };

  bool is_in_chosen_block(std::string_view layer) const;
  /// What the patterns of ranks and alphas are matched against.
  std::string pattern_key(std::string_view layer) const;

  Choice targeted_;
  Choice excluded_;
  /// Layers that are named by their weights.
  Choice parameters_;
  /// With none, every block is chosen.
  std::vector<std::int32_t> blocks_;
  /// What comes before a block's number; anything, with none.
  std::vector<LayerPattern> block_lists_;
  ByLayer ranks_;
  ByLayer alphas_;
  bool rslora_ = false;
  double dropout_ = 0;
};

}  // namespace heddle::llm
