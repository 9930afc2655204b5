// The program's commands, apart from the parsing of their arguments. Each throws on failure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace heddle::cli {

struct GenerateArguments {
  std::string model;
  std::string prompt;
  std::optional<std::string> system;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> profile;
  std::optional<std::int64_t> max_tokens;
  std::optional<float> temperature;
  std::optional<std::uint64_t> seed;
  bool raw = false;
  bool ignore_eos = false;
  bool json = false;
};

void generate(const GenerateArguments& arguments);

struct TuneArguments {
  std::string model;
  std::optional<std::string> out;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::int64_t> prompt_tokens;
  std::optional<std::int64_t> max_tokens;
  std::optional<int> pairs;
  std::optional<double> budget;
};

void tune(const TuneArguments& arguments);

void list_devices();

void show_cache();
void clear_cache();
void export_cache(const std::string& path);

}  // namespace heddle::cli
