// What goes over a link: one object in MessagePack, whose text need not be UTF-8.
#pragma once

#include <nlohmann/json.hpp>

#include "dist/control/network.h"

namespace heddle::dist {

using Message = nlohmann::json;

/// It rises with any change to the messages, or to the calls that an operation makes.
inline constexpr int kProtocol = 1;

inline void post(Link& link, const Message& message) {
  std::string bytes;
  Message::to_msgpack(message, bytes);
  link.send(bytes);
}

/// Closes the link if the bytes are no message, or lack what `take` looks for.
template <class Take>
void read_message(Link& link, std::string_view bytes, const Take& take) {
  try {
    take(Message::from_msgpack(bytes));
  } catch (const Message::exception&) {
    link.close();
  }
}

/// "rank 3" or "ranks 1, 2 and 5", with the end of a long list left out.
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace heddle::dist
