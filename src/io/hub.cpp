#include <heddle/io/hub.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/fail.h"
#include "base/settings.h"
#include "io/download.h"
#include "io/formats/detect.h"
#include "io/formats/gguf.h"
#include "io/hub_cache.h"
#include "io/quote.h"
#include "io/shards.h"

namespace heddle::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kOptionalFiles[] = {
    "generation_config.json", "tokenizer.json",           "tokenizer_config.json",
    "chat_template.jinja",    "special_tokens_map.json",  "chat_template.json",
    "processor_config.json",  "preprocessor_config.json", kToolTemplateFile};

bool is_plain_name(const std::string& text) {
  return stays_inside_folder(text) && escape_url(text, "/") == text && text.size() <= 200 &&
         text.find('~') == text.npos;
}

bool is_hub_name(const std::string& name) {
  return is_plain_name(name) && std::ranges::count(name, '/') <= 1 && !name.starts_with('.') &&
         name.find("--") == name.npos;
}

std::set<std::string> shards_in(const fs::path& folder) {
  std::set<std::string> shards;
  for (const auto& [name, shard] : read_shard_index(folder / kWeightsIndexFile)) {
    shards.insert(shard);
  }
  return shards;
}

bool holds_model(const fs::path& folder) {
  const auto has = [&](const std::string& file) { return fs::exists(folder / file); };
  return has(kConfigFile) && (has(kWeightsFile) || (has(kWeightsIndexFile) &&
                                                    std::ranges::all_of(shards_in(folder), has)));
}

std::string hub_endpoint() {
  std::string url = setting("HF_ENDPOINT").value_or("https://huggingface.co");
  return url.erase(url.find_last_not_of('/') + 1);
}

/// Brings one revision of a model into the cache.
class ModelFetch {
 public:
  ModelFetch(const std::string& model, const HubOptions& options, const HubCache& cache)
      : model_(model), options_(options), cache_(cache), client_(hub_endpoint(), hub_token()) {}

  fs::path run() {
    commit_ = is_commit(options_.revision) ? options_.revision : ask_for_commit();
    require(kConfigFile);
    // Weights come last, so that a snapshot which has them is whole.
    for (const char* file : kOptionalFiles) fetch(file);
    const fs::path folder = cache_.snapshot(commit_);
    if (!holds_model(folder) && !fetch(kWeightsFile)) {
      if (!fetch(kWeightsIndexFile)) {
        fail<IoError>("hub: {} has no safetensors weights (neither {} nor {})", model_,
                      kWeightsFile, kWeightsIndexFile);
      }
      for (const std::string& shard : shards_in(folder)) require(shard);
    }
    cache_.record_commit(options_.revision, commit_);
    return folder;
  }

 private:
  std::string url_of(const std::string& revision, const std::string& file) const {
    return fmt::format("{}/{}/resolve/{}/{}", hub_endpoint(), model_, escape_url(revision),
                       escape_url(file, "/"));
  }

  [[noreturn]] void fail_on(const HttpResponse& response, const std::string& file) const {
    fail<IoError>(
        "model '{}' is not a local folder, and the hub has no {} for it at revision {} (HTTP {}); "
        "check the name, and set HF_TOKEN if the model is private or gated",
        model_, file, quote(options_.revision), response.status);
  }

  std::string ask_for_commit() {
    const HttpResponse response = client_.head(url_of(options_.revision, kConfigFile));
    if (response.status >= 400) {
      // A token that has lapsed takes nothing away from a user who already has the files.
      const auto cached = cache_.commit_of(options_.revision);
      if (response.status == 404 || !cached || !holds_model(cache_.snapshot(*cached))) {
        fail_on(response, kConfigFile);
      }
      fail<NetworkError>("HTTP {}", response.status);
    }
    std::string commit = response.header("x-repo-commit");
    if (!is_commit(commit)) fail<NetworkError>("{} did not answer as a hub does", hub_endpoint());
    return commit;
  }

  void require(const std::string& file) {
    if (!fetch(file)) fail<IoError>("hub: {} has no {} at commit {}", model_, file, commit_);
  }

  /// Returns whether the commit has the file.
  bool fetch(const std::string& file) {
    if (fs::exists(cache_.snapshot(commit_) / file)) return true;
    if (cache_.is_absent(commit_, file)) return false;
    RemoteFile remote{url_of(commit_, file)};
    const HttpResponse response = client_.head(remote.url);
    if (response.status == 404) {
      cache_.record_absent(commit_, file);
      return false;
    }
    if (response.status >= 400) fail_on(response, file);

    // On a redirect, the plain headers describe the redirect and not the file.
    const auto described = [&](const char* linked, const char* plain) {
      const bool direct = response.redirect.empty() && !response.headers.contains(linked);
      return response.header(direct ? plain : linked);
    };
    std::string etag = described("x-linked-etag", "etag");
    if (etag.starts_with("W/")) etag.erase(0, 2);
    std::erase(etag, '"');
    const std::string size = described("x-linked-size", "content-length");
    const auto parsed = std::from_chars(size.data(), size.data() + size.size(), remote.size);
    if (parsed.ec != std::errc() || remote.size < 0 || !is_plain_name(etag) ||
        etag.find('/') != etag.npos) {
      fail<IoError>("hub: {} came without a usable size and ETag; check HF_ENDPOINT", remote.url);
    }
    if (is_hexadecimal(etag, 64)) remote.sha256 = etag;

    download(client_, remote, cache_.blob(etag), cache_.lock(etag), [&](std::int64_t done) {
      if (options_.on_progress) options_.on_progress({file, done, remote.size});
    });
    cache_.link(commit_, file, etag);
    return true;
  }

  const std::string& model_;
  const HubOptions& options_;
  const HubCache& cache_;
  HttpClient client_;
  std::string commit_;
};

std::string resolve_hub_name(const std::string& model, const HubOptions& options) {
  HEDDLE_REQUIRE(stays_inside_folder(options.revision),
                 "hub: {} is not a branch, a tag or a commit", quote(options.revision));
  const HubCache cache(model);
  std::string obstacle = "HF_HUB_OFFLINE is set";
  if (!flag_setting("HF_HUB_OFFLINE", false)) {
    try {
      return ModelFetch(model, options, cache).run();
    } catch (const NetworkError& error) {
      obstacle = fmt::format("the download failed ({})", error.what());
    }
  }
  const auto commit = cache.commit_of(options.revision);
  if (commit && holds_model(cache.snapshot(*commit))) return cache.snapshot(*commit);
  fail<IoError>("model '{}' is not a local folder, the cache has no whole copy of it, and {}",
                model, obstacle);
}

}  // namespace

std::string resolve_model(const std::string& name_or_folder, const HubOptions& options) {
  std::error_code ignored;
  if (fs::is_directory(name_or_folder, ignored)) {
    if (fs::exists(fs::path(name_or_folder) / kConfigFile, ignored)) return name_or_folder;
    const bool is_adapter = fs::exists(fs::path(name_or_folder) / "adapter_config.json", ignored);
    fail<IoError>("model: the folder {} has no {}; {}", quote(name_or_folder), kConfigFile,
                  is_adapter ? "give its base as the model, and this as the adapter"
                             : "for a GGUF model, give the file itself");
  }
  if (fs::exists(name_or_folder, ignored)) {
    if (map_file(name_or_folder).view.starts_with(kGgufSignature)) return name_or_folder;
    fail<IoError>("model: {} is a file, and not GGUF; give the model's folder or its hub name",
                  quote(name_or_folder));
  }
  if (name_or_folder.ends_with(".gguf"))
    fail<IoError>("model: there is no file {}", quote(name_or_folder));
  if (!is_hub_name(name_or_folder)) {
    fail<IoError>("model: there is no folder {}, and it is not a hub name such as org/name",
                  quote(name_or_folder));
  }
  try {
    return resolve_hub_name(name_or_folder, options);
  } catch (const fs::filesystem_error& error) {
    fail<IoError>("hub: cannot use {}: {}; set HF_HOME to a folder that you can write",
                  error.path1().string(), error.code().message());
  }
}

}  // namespace heddle::io
