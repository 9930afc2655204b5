#include "train/format.h"

#include <algorithm>

#include "base/files.h"
#include "base/hash.h"
#include "io/atomic_file.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::train {
namespace {

using io::Json;

constexpr const char* kFormat = "heddle-checkpoint";
constexpr int kVersion = 1;
constexpr const char* kManifest = "/checkpoint.json";

std::string tensors_file(const std::string& part) { return part + ".safetensors"; }
std::string json_file(const std::string& part) { return part + ".state.json"; }

Json fingerprint(const std::string& path) {
  const MappedFile file(path);
  return {{"bytes", file.size()},
          {"xxh3_128", content_hash({reinterpret_cast<const char*>(file.data()), file.size()})}};
}

NamedTensors in_order(const NamedTensors& tensors, const std::vector<std::string>& names) {
  std::map<std::string, Tensor> left(tensors.begin(), tensors.end());
  NamedTensors ordered;
  for (const std::string& name : names) {
    if (const auto found = left.extract(name)) ordered.emplace_back(name, found.mapped());
  }
  HEDDLE_REQUIRE(left.empty() && ordered.size() == names.size(),
                 "its tensors are not those that the manifest's order lists");
  return ordered;
}

}  // namespace

void CheckpointWriter::write(const std::string& part, const State& state) {
  std::vector<std::string>& files = files_[part];
  if (!state.json.empty()) {
    io::parse_json(state.json, fmt::format("save: the JSON of {}", part));
    io::write_durably(folder_ + "/" + files.emplace_back(json_file(part)), state.json);
  }
  if (state.tensors.empty()) return;
  io::save(folder_ + "/" + files.emplace_back(tensors_file(part)), state.tensors);
  std::vector<std::string> names;
  for (const auto& named : state.tensors) names.push_back(named.first);
  if (!std::ranges::is_sorted(names)) orders_[part] = std::move(names);
}

void CheckpointWriter::finish(const std::string& save_id) const {
  Json parts = Json::object();
  for (const auto& [part, files] : files_) {
    parts[part] = Json::object();
    for (const std::string& file : files) parts[part][file] = fingerprint(folder_ + "/" + file);
  }
  Json manifest{{"format", kFormat}, {"version", kVersion}, {"parts", parts}, {"order", orders_}};
  if (!save_id.empty()) manifest["save_id"] = save_id;
  io::write_durably(folder_ + kManifest, manifest.dump(2) + "\n");
}

CheckpointReader::CheckpointReader(std::string folder) : folder_(std::move(folder)) {
  const Json manifest = io::read_json_object(folder_ + kManifest);
  io::reading(folder_ + kManifest, [&] {
    HEDDLE_REQUIRE(io::member(manifest, "format") == kFormat, "it is not a training checkpoint's");
    const Json& version = io::member(manifest, "version");
    if (version != kVersion) {
      fail<UnsupportedError>("its version is {}, and this Heddle reads up to {}; use a later one",
                             io::quote(version.dump()), kVersion);
    }
    for (const auto& [part, files] :
         io::member(manifest, "parts").get_ref<const Json::object_t&>()) {
      std::vector<std::string>& own = files_[part];
      for (const auto& [file, expected] : files.get_ref<const Json::object_t&>()) {
        HEDDLE_REQUIRE((file == tensors_file(part) || file == json_file(part)) &&
                           file.find_first_of(std::string_view("/\0", 2)) == std::string::npos,
                       "the part {} cannot have the file {}", io::quote(part), io::quote(file));
        HEDDLE_REQUIRE(
            fingerprint(folder_ + "/" + file) == expected,
            "{} has changed since it was saved; restore an earlier checkpoint by its path",
            io::quote(file));
        own.push_back(file);
      }
    }
    if (const Json* orders = io::find_member(manifest, "order")) orders->get_to(orders_);
    const Json* id = io::find_member(manifest, "save_id");
    save_id_ = id != nullptr ? id->get<std::string>() : content_hash(manifest.dump());
  });
}

std::vector<std::string> CheckpointReader::parts() const {
  std::vector<std::string> names;
  names.reserve(files_.size());
  for (const auto& part : files_) names.push_back(part.first);
  return names;
}

State CheckpointReader::read(const std::string& part) const {
  State state;
  for (const std::string& file : files_.at(part)) {
    if (file == json_file(part)) state.json = read_file(folder_ + "/" + file);
    if (file == tensors_file(part)) state.tensors = io::load(folder_ + "/" + file);
  }
  if (const auto order = orders_.find(part); order != orders_.end())
    state.tensors = in_order(state.tensors, order->second);
  return state;
}

}  // namespace heddle::train
