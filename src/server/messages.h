// From OpenAI's messages to those that chat templates expect.
#pragma once

#include <heddle/tensor/tensor.h>

#include "llm/reply/format.h"
#include "server/fields.h"

namespace heddle::server {

struct Conversation {
  Json messages = Json::array();
  /// One for each {"type": "image"} in the messages.
  std::vector<Tensor> images;
};

/// Reads the request's `messages`, whose images may have `max_pixels` together. The system messages
/// at the start become one, as many templates take no more.
Conversation read_conversation(Fields& request, const llm::reply::Format& format,
                               std::int64_t max_pixels, const RequireWanted& require_wanted);

}  // namespace heddle::server
