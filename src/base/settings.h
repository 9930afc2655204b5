// Settings come from the environment, and are read at each use.
#pragma once

#include <optional>
#include <string>

namespace heddle {

/// The variable's value, or nothing where it is unset or empty.
std::optional<std::string> setting(const char* name);

/// Reads 1/true/yes/on or 0/false/no/off, in any case. Throws `ValueError` for other text.
bool flag_setting(const char* name, bool fallback);

/// Throws `ValueError` unless the text is a whole number from `low` to `high`.
int integer_setting(const char* name, int fallback, int low, int high);

/// `XDG_CACHE_HOME`, else `~/.cache`; nothing where there is no home folder.
std::optional<std::string> user_cache_directory();

}  // namespace heddle
