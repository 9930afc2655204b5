#include <heddle/io.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace heddle::cli {
namespace {

/// A file's text, with nothing left that a terminal would act on.
std::string escaped(std::string_view text) {
  // Quotes and backslashes are harmless, and fill GGUF's arrays.
  std::string rest(text);
  std::erase_if(rest, [](char c) { return c == '"' || c == '\\'; });
  const bool is_plain = fmt::format("{:?}", rest).size() == rest.size() + 2;
  return is_plain && !text.empty() ? std::string(text) : fmt::format("{:?}", text);
}

std::string metadata_lines(const io::Checkpoint& checkpoint) {
  constexpr std::size_t kMostShown = 60;
  std::string lines;
  for (const auto& [key, value] : checkpoint.metadata()) {
    lines +=
        fmt::format("{} = {}{}\n", escaped(key), escaped(value.substr(0, kMostShown)),
                    value.size() > kMostShown ? fmt::format("... ({} bytes)", value.size()) : "");
  }
  return lines.empty() ? lines : lines + '\n';
}

std::string tensor_lines(const io::Checkpoint& checkpoint) {
  // One long name must not widen every line.
  constexpr std::size_t kWidestColumn = 80;
  const std::vector<std::string> names = checkpoint.names();
  std::size_t width = 0;
  for (const std::string& name : names)
    width = std::max(width, std::min(escaped(name).size(), kWidestColumn));
  std::string lines;
  std::uint64_t elements = 0;
  for (const std::string& name : names) {
    const io::TensorInfo& info = checkpoint.info(name);
    lines += fmt::format("{:<{}}  {:<7}  {}{}\n", escaped(name), width, escaped(info.stored_type),
                         to_string(info.shape), info.readable ? "" : "  (not supported)");
    elements += element_count(info.shape);
  }
  return lines + fmt::format("{}, {}\n", count_of(std::ssize(names), "tensor"),
                             count_of(static_cast<std::int64_t>(elements), "element"));
}

std::string listing_as_json(const io::Checkpoint& checkpoint) {
  using nlohmann::json;
  json tensors = json::object();
  for (const std::string& name : checkpoint.names()) {
    const io::TensorInfo& info = checkpoint.info(name);
    tensors[name] = {{"dtype", info.stored_type}, {"shape", info.shape}};
  }
  const json listing = {{"metadata", checkpoint.metadata()}, {"tensors", std::move(tensors)}};
  return listing.dump(-1, ' ', true, json::error_handler_t::replace) + '\n';
}

}  // namespace

void inspect(const InspectArguments& arguments) {
  const auto checkpoint = io::Checkpoint::open(arguments.file);
  print(arguments.json ? listing_as_json(checkpoint)
                       : metadata_lines(checkpoint) + tensor_lines(checkpoint));
}

}  // namespace heddle::cli
