#include <heddle/io.h>
#include <heddle/tensor.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/name_pattern.h"
#include "io/quote.h"
#include "io/save.h"

namespace heddle::cli {
namespace {

/// A tensor's name in the input, and in the output.
using NewNames = std::map<std::string, std::string>;

// A pattern that matches nothing is most likely mistyped, so each must match.
[[noreturn]] void fail_to_match(const char* option, const std::string& pattern) {
  fail("convert: {} {} matches no tensor; a pattern is a whole name, with * for any text", option,
       io::quote(pattern));
}

std::set<std::string> matching(const std::vector<std::string>& names, const char* option,
                               const std::vector<std::string>& patterns) {
  std::set<std::string> matches;
  for (const std::string& text : patterns) {
    const NamePattern pattern(text);
    const auto fits = [&](const std::string& name) { return pattern.match(name).has_value(); };
    if (std::ranges::none_of(names, fits)) fail_to_match(option, text);
    std::ranges::copy_if(names, std::inserter(matches, matches.end()), fits);
  }
  return matches;
}

void apply_renaming(const std::string& rule, NewNames& names) {
  const std::size_t equals = rule.find('=');
  HEDDLE_REQUIRE(equals != rule.npos, "convert: --rename takes OLD=NEW, not {}", io::quote(rule));
  const NamePattern from(rule.substr(0, equals));
  const NamePattern to(rule.substr(equals + 1));
  HEDDLE_REQUIRE(from.wildcards() == to.wildcards(),
                 "convert: --rename {} must have as many * on each side", io::quote(rule));
  bool matched = false;
  for (auto& [stored, name] : names) {
    if (const auto parts = from.match(name)) {
      name = to.fill(*parts);
      matched = true;
    }
  }
  if (!matched) fail_to_match("--rename", rule);
}

NewNames choose_names(const std::vector<std::string>& all, const ConvertArguments& arguments) {
  const auto included = matching(all, "--include", arguments.include);
  const auto excluded = matching(all, "--exclude", arguments.exclude);
  NewNames names;
  for (const std::string& name : all) {
    if ((arguments.include.empty() || included.contains(name)) && !excluded.contains(name))
      names[name] = name;
  }
  for (const std::string& rule : arguments.rename) apply_renaming(rule, names);
  return names;
}

io::Bytes read_converted(const io::Checkpoint& checkpoint, const std::string& name, DType dtype) {
  if (checkpoint.info(name).dtype == dtype) return io::bytes_in(checkpoint.at(name));
  // With one axis, all tensors of a dtype share a few kernels.
  const Tensor stored = checkpoint.load(name).view({element_count(checkpoint.info(name).shape)});
  const Tensor converted = stored.to(dtype);
  if (size_of(dtype) <= size_of(stored.dtype())) {
    const auto lost = count_nonzero(logical_and(isfinite(stored), isinf(converted)));
    if (const auto count = lost.item<std::int64_t>(); count > 0) {
      report(fmt::format("heddle: warning: {} of {} overflowed {} to infinity",
                         count_of(count, "value"), io::quote(name), dtype));
    }
  }
  return io::host_bytes(converted);
}

}  // namespace

void convert(const ConvertArguments& arguments) {
  const bool is_gguf = arguments.output.ends_with(".gguf");
  HEDDLE_REQUIRE(is_gguf || !arguments.quantize,
                 "convert: --quantize writes a file whose name ends in .gguf");
  if (is_gguf || arguments.adapter) return convert_model(arguments);
  const auto checkpoint = io::Checkpoint::open(arguments.input);
  std::vector<io::LazyTensor> tensors;
  for (const auto& [stored, name] : choose_names(checkpoint.names(), arguments)) {
    const io::TensorInfo& info = checkpoint.info(stored);
    if (!info.readable) {
      fail<UnsupportedError>("{}: tensor {} has the unsupported type {}; --exclude leaves it out",
                             arguments.input, io::quote(stored), io::quote(info.stored_type));
    }
    const DType dtype =
        arguments.dtype && is_floating(info.dtype) ? parse_dtype(*arguments.dtype) : info.dtype;
    tensors.push_back({name, dtype, info.shape, [&checkpoint, source = stored, dtype] {
                         return read_converted(checkpoint, source, dtype);
                       }});
  }
  const bool has_metadata = !arguments.drop_metadata && !checkpoint.metadata().empty();
  const bool keeps_metadata = has_metadata && io::takes_metadata(arguments.output);
  io::save_lazily(arguments.output, tensors,
                  keeps_metadata ? checkpoint.metadata() : io::Metadata());
  if (has_metadata && !keeps_metadata)
    report("heddle: warning: the metadata is left out, as only .safetensors holds any");
  if (const auto parts = checkpoint.metadata().find("split.count");
      parts != checkpoint.metadata().end() && parts->second != "0" && parts->second != "1")
    report(fmt::format("heddle: warning: the input is only one of a model's {} files",
                       io::quote(parts->second)));
  print(fmt::format("wrote {} to {}\n", count_of(std::ssize(tensors), "tensor"), arguments.output));
}

}  // namespace heddle::cli
