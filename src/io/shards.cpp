#include "io/shards.h"

#include <algorithm>
#include <filesystem>

#include "io/formats/detect.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {

std::map<std::string, std::string> read_shard_index(const std::string& path) {
  const Bytes file = map_file(path);
  HEDDLE_REQUIRE(file.size() <= kMaxHeaderBytes, "{}: the index has {} bytes, and the limit is {}",
                 path, file.size(), kMaxHeaderBytes);
  const Json index = parse_json(file.view, path);
  return reading(path, [&] {
    const Json* map = find_member(index, "weight_map");
    HEDDLE_REQUIRE(map != nullptr, "this JSON is not a shard index: 'weight_map' is missing");
    HEDDLE_REQUIRE(map->is_object(), "'weight_map' is not an object");
    std::map<std::string, std::string> shards;
    for (const auto& [name, given] : map->get_ref<const Json::object_t&>()) {
      HEDDLE_REQUIRE(given.is_string(), "the shard of {} is not a file's name", quote(name));
      std::string& shard = shards[name] = given.get<std::string>();
      if (shard.starts_with("./")) shard.erase(0, 2);
      HEDDLE_REQUIRE(stays_inside_folder(shard), "the shard {} is not inside the index's folder",
                     quote(shard));
    }
    return shards;
  });
}

Contents read_shards(const std::string& index) {
  std::map<std::string, std::vector<std::string>> names_in;
  for (const auto& [name, shard] : read_shard_index(index)) names_in[shard].push_back(name);
  Contents all;
  for (const auto& [shard, names] : names_in) {
    const std::string path = std::filesystem::path(index).parent_path() / shard;
    Contents part = read_contents(map_file(path), path);
    for (const std::string& name : names) {
      auto tensor = part.tensors.extract(name);
      HEDDLE_REQUIRE(tensor, "{}: there is no tensor {}, though the index lists it", path,
                     quote(name));
      all.tensors.insert(std::move(tensor));
    }
    all.metadata.merge(part.metadata);
  }
  return all;
}

bool stays_inside_folder(const std::string& path) {
  const std::string enclosed = "/" + path + "/";
  for (const char* part : {"//", "/./", "/../", "\\"}) {
    if (enclosed.find(part) != std::string::npos) return false;
  }
  return std::ranges::none_of(path, [](unsigned char c) { return c < ' '; });
}

}  // namespace heddle::io
