#include "llm/finetune/out_folder.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "io/atomic_file.h"
#include "io/quote.h"

namespace heddle::llm::tuning {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

/// Runs calls of `std::filesystem`.
template <class Work>
void on_disk(const Work& work) {
  try {
    work();
  } catch (const fs::filesystem_error& error) {
    fail<IoError>("finetune: cannot use {}: {}", error.path1().string(), error.code().message());
  }
}

/// The keys under which two objects differ.
std::set<std::string> changed_keys(const Json& before, const Json& now) {
  std::set<std::string> keys;
  for (const Json* object : {&before, &now}) {
    for (const auto& item : object->items()) {
      if (before.value(item.key(), Json()) != now.value(item.key(), Json()))
        keys.insert(item.key());
    }
  }
  return keys;
}

std::vector<std::string> describe_changes(const Json& record, const Identity& now) {
  std::vector<std::string> changes;
  if (const auto keys = changed_keys(record.at("model_hashes"), now.model_hashes); !keys.empty()) {
    changes.push_back(fmt::format("the base model differs from {} as it was, in its {}",
                                  printed(record.at("model")), fmt::join(keys, ", ")));
  }
  for (const std::string& key : changed_keys(record.at("data_hashes"), now.data_hashes))
    changes.push_back(fmt::format("the {} has changed", key));
  const Json& before = record.at("settings");
  for (const std::string& key : changed_keys(before, now.settings)) {
    changes.push_back(fmt::format("{} was {} and is now {}", key,
                                  printed(before.value(key, Json())),
                                  printed(now.settings.value(key, Json()))));
  }
  return changes;
}

}  // namespace

std::optional<std::int64_t> recorded_clock(const std::string& path) {
  try {
    const Json saved = io::parse_ordered_json(read_file(path + "/" + kRecordFile));
    const Json* clock = io::find_member(saved, "clock");
    if (clock == nullptr || !clock->is_number_integer()) return std::nullopt;
    return clock->get<std::int64_t>();
  } catch (const Error&) {
    return std::nullopt;
  }
}

OutFolder::OutFolder(const std::string& path, Identity identity) : identity_(std::move(identity)) {
  HEDDLE_REQUIRE(!path.empty(), "finetune: the name of the output folder is empty");
  on_disk([&] {
    // The process may change its working folder.
    path_ = fs::absolute(path);
    HEDDLE_REQUIRE(!fs::exists(path_) || fs::is_directory(path_),
                   "finetune: {} is a file; name a new folder", path_);
    fs::create_directories(path_);
    if (!lock_.try_take(path_))
      fail<IoError>("finetune: another run is using {}; wait for it, or name another folder",
                    path_);
    fs::exists(record()) ? read_record() : require_empty();
  });
}

void OutFolder::require_empty() const {
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    HEDDLE_REQUIRE(name.starts_with('.') || name == "lost+found",
                   "finetune: {} holds {}, and no run to resume; name a new or an empty folder",
                   path_, io::quote(name));
  }
}

void OutFolder::read_record() {
  const std::string text = read_file(record());
  std::vector<std::string> changes;
  io::reading(record(), [&] {
    const Json saved = io::parse_ordered_json(text);
    HEDDLE_REQUIRE(io::find_member(saved, "format_version"),
                   "it is not the record of a run; name another folder");
    if (saved["format_version"] != kFormatVersion) {
      fail<UnsupportedError>("its format_version is {}, and this Heddle reads {}",
                             printed(saved["format_version"]), kFormatVersion);
    }
    changes = describe_changes(saved, identity_);
    if (saved.at("clock") != identity_.clock) changes.emplace_back("its clock has changed");
    const Json* result = io::find_member(saved, "result");
    if (result == nullptr) return;
    const auto steps = result->at("steps").get<std::int64_t>();
    result_ = {steps, steps, steps, result->at("loss").get<double>()};
    if (const Json* loss = io::find_member(*result, "eval_loss"))
      result_->eval_loss = loss->get<double>();
  });
  // A run that failed in its first step, as for want of memory, has nothing to lose.
  const bool has_begun =
      result_ || fs::exists(checkpoints_in(path_)) || (fs::exists(log()) && !fs::is_empty(log()));
  HEDDLE_REQUIRE(changes.empty() || !has_begun,
                 "finetune: {} holds another run: {}; undo that, or name a new folder", path_,
                 fmt::join(changes, "; "));
}

void OutFolder::begin() const {
  Json saved{{"format_version", kFormatVersion},
             {"model", identity_.model},
             {"data", identity_.data},
             {"model_hashes", identity_.model_hashes},
             {"data_hashes", identity_.data_hashes},
             {"settings", identity_.settings},
             {"clock", identity_.clock}};
  if (result_) {
    saved["result"] = {{"steps", result_->steps}, {"loss", result_->loss}};
    if (result_->eval_loss) saved["result"]["eval_loss"] = *result_->eval_loss;
  }
  io::write_durably(record(), printed(saved, 2) + "\n");
}

void OutFolder::write_plot(std::string_view svg) const {
  io::write_durably(path_ + "/loss.svg", svg);
}

void OutFolder::publish(const std::function<void(const std::string& folder)>& write) const {
  const std::string staging = path_ + "/.unfinished";
  on_disk([&] {
    fs::remove_all(staging);
    write(staging);
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(staging), {})) {
      const fs::path place = path_ / file.filename();
      if (fs::is_directory(file)) fs::remove_all(place);
      fs::rename(file, place);
    }
    fs::remove(staging);
  });
}

void OutFolder::finish(const FinetuneResult& result) {
  result_ = result;
  begin();
}

}  // namespace heddle::llm::tuning
