// The folder of a run, and the record in it that says whose it is.
#pragma once

#include <heddle/llm/finetune.h>

#include "base/process_lock.h"
#include "llm/finetune/rows.h"

namespace heddle::llm::tuning {

inline constexpr const char* kRecordFile = "finetune.json";

/// Its text need not be UTF-8.
inline std::string printed(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// What a run is made of.
struct Identity {
  /// As the user named them. They are only for people to read.
  std::string model;
  std::string data;
  /// Objects of hashes, and one of values.
  Json model_hashes;
  Json data_hashes;
  Json settings;
  /// The `jinja::clock_reading` for chat templates that write the date.
  std::int64_t clock;
};

/// The `clock` of the run in that folder, if it has one. It throws nothing, and takes no lock.
std::optional<std::int64_t> recorded_clock(const std::string& path);

inline std::string checkpoints_in(const std::string& path) { return path + "/checkpoints"; }

class OutFolder {
 public:
  /// Makes the folder, and keeps other runs out of it while this lives. Throws `ValueError`, and
  /// changes nothing, where it holds another run or other files.
  OutFolder(const std::string& path, Identity identity);

  std::string log() const { return path_ + "/log.jsonl"; }
  /// That of a run that has finished.
  const std::optional<FinetuneResult>& result() const { return result_; }

  /// Marks the folder as this run's. It comes before anything else is written.
  void begin() const;
  void write_plot(std::string_view svg) const;
  /// `write` makes the folder that it is given, whose files then move here, each whole.
  void publish(const std::function<void(const std::string& folder)>& write) const;
  void finish(const FinetuneResult& result);

 private:
  std::string record() const { return path_ + "/" + kRecordFile; }
  void require_empty() const;
  void read_record();

  std::string path_;
  Identity identity_;
  std::optional<FinetuneResult> result_;
  ProcessLock lock_;
};

}  // namespace heddle::llm::tuning
