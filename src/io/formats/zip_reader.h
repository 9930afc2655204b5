#pragma once

#include <map>
#include <string>

#include "io/formats/source.h"

namespace heddle::io {

using ZipMembers = std::map<std::string, SharedSource>;

/// The files of an archive, without its folders and those that macOS adds. Their total size is held
/// to the `ExpansionLimit`, and each one's first `read` checks its CRC.
ZipMembers read_zip(const Bytes& file);

}  // namespace heddle::io
