#include "runtime/tuning/format.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/files.h"
#include "runtime/tuning/key.h"

namespace heddle::autotune {
namespace {

// The ordered kind takes quadratic time over a large object, and recurses into a deep one.
using TuningJson = nlohmann::json;

constexpr std::string_view kTuningFormat = "heddle-tuning";
constexpr int kTuningVersion = 1;
// Tens of thousands of decisions. A larger file is more likely a model's weights.
constexpr std::uintmax_t kMostTuningBytes = 64 << 20;

TuningJson encode_decision(const Report& report) {
  TuningJson trials = TuningJson::array();
  for (const Trial& trial : report.trials) {
    trials.push_back({{"name", trial.candidate.name},
                      {"revision", trial.candidate.revision},
                      {"verdict", to_string(trial.verdict)},
                      {"detail", trial.detail},
                      {"pairs", trial.pairs},
                      {"seconds", trial.seconds},
                      {"reference_seconds", trial.reference_seconds},
                      {"gain", trial.gain},
                      {"spread", trial.spread}});
  }
  const auto& relative = report.relative_tolerance;
  return {{"operation", report.operation},
          {"device", report.device},
          {"build", report.build},
          {"call", report.call},
          {"winner", report.winner},
          {"reason", report.reason},
          {"decided_at", report.decided_at},
          {"relative_tolerance", relative ? TuningJson(*relative) : TuningJson()},
          {"absolute_tolerance", report.absolute_tolerance},
          {"trials", std::move(trials)}};
}

const TuningJson& member_of(const TuningJson& object, const char* name,
                            bool (TuningJson::*is_kind)() const noexcept, const char* kind) {
  const auto found = object.find(name);
  HEDDLE_REQUIRE(found != object.end() && ((*found).*is_kind)(), "\"{}\" is missing or is not {}",
                 name, kind);
  return *found;
}

std::string text_in(const TuningJson& object, const char* name) {
  return member_of(object, name, &TuningJson::is_string, "text").get<std::string>();
}

double real_in(const TuningJson& object, const char* name) {
  return member_of(object, name, &TuningJson::is_number, "a number").get<double>();
}

template <class Integer = int>
Integer integer_in(const TuningJson& object, const char* name) {
  const TuningJson& number =
      member_of(object, name, &TuningJson::is_number_integer, "a whole number");
  HEDDLE_REQUIRE(number.is_number_unsigned() ? std::in_range<Integer>(number.get<std::uint64_t>())
                                             : std::in_range<Integer>(number.get<std::int64_t>()),
                 "\"{}\" is out of range", name);
  return number.get<Integer>();
}

const TuningJson& list_in(const TuningJson& object, const char* name) {
  return member_of(object, name, &TuningJson::is_array, "a list");
}

Verdict decode_verdict(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(Verdict::changed_results); ++i) {
    if (to_string(static_cast<Verdict>(i)) == name) return static_cast<Verdict>(i);
  }
  fail("{:?} is not a verdict", name);
}

Report decode_decision(const TuningJson& object) {
  Report report{text_in(object, "operation"),
                text_in(object, "device"),
                text_in(object, "build"),
                text_in(object, "call"),
                text_in(object, "winner"),
                text_in(object, "reason"),
                integer_in<std::int64_t>(object, "decided_at")};
  if (!object.contains("relative_tolerance") || !object["relative_tolerance"].is_null())
    report.relative_tolerance = real_in(object, "relative_tolerance");
  report.absolute_tolerance = real_in(object, "absolute_tolerance");
  for (const TuningJson& trial : list_in(object, "trials")) {
    report.trials.push_back({{text_in(trial, "name"), integer_in(trial, "revision")},
                             decode_verdict(text_in(trial, "verdict")),
                             text_in(trial, "detail"),
                             integer_in(trial, "pairs"),
                             real_in(trial, "seconds"),
                             real_in(trial, "reference_seconds"),
                             real_in(trial, "gain"),
                             real_in(trial, "spread")});
  }
  // So no damage to one field can make a candidate run that was never found right.
  const std::size_t index = winner_index(report);
  HEDDLE_REQUIRE(!report.trials.empty() && report.trials[index].candidate.name == report.winner &&
                     (index == 0 || report.trials[index].verdict == Verdict::won),
                 "the winner {:?} is neither the reference nor a trial that won", report.winner);
  return report;
}

std::vector<Report> decode_decisions(const std::string& content) {
  TuningJson root;
  try {
    root = TuningJson::parse(content);
  } catch (const TuningJson::parse_error& error) {
    fail("it is not JSON in UTF-8, from byte {}", error.byte);
  } catch (const TuningJson::out_of_range&) {
    fail("a number is out of range");
  }
  HEDDLE_REQUIRE(text_in(root, "format") == kTuningFormat, "\"format\" is not {:?}", kTuningFormat);
  const int version = integer_in(root, "version");
  if (version > kTuningVersion) {
    fail<UnsupportedError>("has format version {}, and this Heddle reads up to {}", version,
                           kTuningVersion);
  }
  HEDDLE_REQUIRE(version >= 1, "there is no format version {}", version);
  std::vector<Report> decisions;
  for (const TuningJson& object : list_in(root, "decisions")) {
    try {
      decisions.push_back(decode_decision(object));
    } catch (const ValueError& error) {
      fail("in decision {}, {}", decisions.size() + 1, error.what());
    }
  }
  return decisions;
}

}  // namespace

std::vector<Report> read_decisions(std::string_view operation, const std::string& path) {
  try {
    std::error_code unknown;
    HEDDLE_REQUIRE(!std::filesystem::is_other(path, unknown), "it is not a regular file");
    const std::uintmax_t bytes = std::filesystem::file_size(path, unknown);
    HEDDLE_REQUIRE(unknown || bytes <= kMostTuningBytes, "it has {} bytes, and the limit is {}",
                   bytes, kMostTuningBytes);
    return decode_decisions(read_file(path));
  } catch (const IoError& error) {
    fail<IoError>("{}: {}", operation, error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {} {}; upgrade, or tune again", operation, path, error.what());
  } catch (const ValueError& error) {
    fail("{}: {} is damaged or is not a tuning file: {}; copy it again, or tune again", operation,
         path, error.what());
  }
}

void save(const std::string& path, const std::vector<Report>& decisions) {
  TuningJson list = TuningJson::array();
  for (const Report& report : decisions) {
    if (!report.winner.empty()) list.push_back(encode_decision(report));
  }
  const TuningJson root{
      {"format", kTuningFormat}, {"version", kTuningVersion}, {"decisions", std::move(list)}};
  // An exception's message, in a trial's detail, may hold any bytes.
  const std::string content = root.dump(1, ' ', false, TuningJson::error_handler_t::replace) + "\n";
  try {
    HEDDLE_REQUIRE(content.size() <= kMostTuningBytes,
                   "it has {} bytes, and the limit is {}; save the decisions in several files",
                   content.size(), kMostTuningBytes);
    decode_decisions(content);
  } catch (const ValueError& error) {
    fail("autotune::save: {} is not written, as it could not be loaded: {}", path, error.what());
  }
  write_file_atomically(file_to_replace("autotune::save", path), content);
}

}  // namespace heddle::autotune
