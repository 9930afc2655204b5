// One compiled kernel, as the cache's files and bundles both hold it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace heddle::runtime::cache {

/// The length of a `content_hash`.
inline constexpr std::size_t kHashDigits = 32;

struct Entry {
  std::string identity;  ///< See `identity_of`.
  std::string name;      ///< For people; see `plain_name`.
  std::string needs;     ///< See `Portable`.
  std::string binary;
};

/// A hash of what a binary computes, whichever compiler made it.
std::string identity_of(std::string_view dialect, std::string_view source);

/// Up to 64 of the name's ASCII letters and digits, with one `_` for each run of other bytes.
/// Never empty.
std::string plain_name(std::string_view name);

/// The line "IDENTITY BYTES NAME NEEDS", and then the binary.
std::string serialize(const Entry& entry);

/// Takes one entry off the front of `bytes`; nothing where it is malformed.
std::optional<Entry> take_entry(std::string_view& bytes);

/// The words of `needs` that are not among those of `offers`.
std::string unmet_needs(std::string_view needs, std::string_view offers);

}  // namespace heddle::runtime::cache
