// What `load` knows of a model family. Each is declared here and listed in family.cpp.
#pragma once

#include "llm/causal_model.h"
#include "llm/weights/model_files.h"

namespace heddle::llm {

struct Family {
  /// As `config.json` spells them.
  std::string_view model_type;
  std::string_view architecture;
  /// Checks the settings too, and allocates nothing.
  Geometry (*describe)(const ModelFiles&);
  std::shared_ptr<Model> (*make)(const Blueprint&);
  WeightNames names = {};
  /// Whether `load` may quantise it.
  bool takes_nf4 = true;
  /// Throws `ValueError` for values that a filled model cannot run with. It may be null.
  void (*check_values)(const Model&) = nullptr;
};

/// Throws `UnsupportedError` naming an architecture or an option that no family has.
const Family& find_family(const Config& config);

/// Throws what `load` would for its settings, or for the names and shapes of its weights.
void check_model(const std::string& model);

extern const Family kDeepseekV4;
extern const Family kGpt2;
extern const Family kHybrid;
extern const Family kLlama;
extern const Family kMistral;
extern const Family kQwen2;
extern const Family kQwen3;
extern const Family kQwen3Moe;
extern const Family kQwen35;
extern const Family kQwen35Text;

}  // namespace heddle::llm
