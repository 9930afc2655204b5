// Telling a file's format from its content.
#pragma once

#include <string>

#include "io/formats/contents.h"

namespace heddle::io {

/// Throws `IoError` unless `path` is a regular file that can be read.
Bytes map_file(const std::string& path);

/// Whether it starts as a JSON object, which no file of tensors does.
bool is_json(std::string_view content);

/// Runs the format's reader. Its errors, and those of later decoding, name `path`.
Contents read_contents(const Bytes& file, const std::string& path);

}  // namespace heddle::io
