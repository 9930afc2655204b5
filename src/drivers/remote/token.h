// The secret that a worker asks of its clients. No message ever shows any of it.
#pragma once

#include <string>
#include <string_view>

namespace heddle::drivers::remote {

/// The content of `file`; else `HEDDLE_REMOTE_TOKEN`, or the file of `HEDDLE_REMOTE_TOKEN_FILE`.
/// Throws `ValueError` where there is none or it is unfit, and `IoError` for an unreadable file.
std::string find_token(const std::string& file = {});

/// The token without the white space around it. `origin` names it where it is unfit.
std::string checked_token(std::string_view text, std::string_view origin);

/// Its time does not depend on where the two differ, or on whether their lengths do.
bool same_token(std::string_view a, std::string_view b);

}  // namespace heddle::drivers::remote
