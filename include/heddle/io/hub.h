#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace heddle::io {

struct DownloadProgress {
  /// The file's name within the model.
  std::string file;
  std::int64_t done_bytes = 0;
  std::int64_t total_bytes = 0;
};

struct HubOptions {
  /// A branch, a tag or a commit.
  std::string revision = "main";
  /// Called on the caller's thread as bytes arrive; a file's last call has `done_bytes` equal to
  /// `total_bytes`. An exception that it throws ends the download and reaches the caller.
  std::function<void(const DownloadProgress&)> on_progress;
};

/// The local folder of a model: its `config.json`, its safetensors weights, and whichever
/// tokenizer, chat template and generation settings it has.
///
/// An existing folder or GGUF file is returned as it is. Anything else is a hub name such as
/// "org/name", whose files are fetched from one commit into the Hugging Face cache. Where the hub
/// cannot be reached, a cached copy serves. Throws `IoError` where the model is not to be had.
std::string resolve_model(const std::string& name_or_folder, const HubOptions& options = {});

}  // namespace heddle::io
