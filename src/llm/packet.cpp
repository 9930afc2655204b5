#include "llm/packet.h"

#include <algorithm>

#include "base/fail.h"

namespace heddle::llm {

void Packet::send(Tensor& place, const Device& device) {
  if (!place.defined()) place = empty({std::ssize(words_)}, {DType::i32, device});
  if (place.numel() != std::ssize(words_))
    fail<InternalError>("packet: {} words do not suit a place of {}", words_.size(), place.numel());
  place_ = place.copy_from_host(words_.data());
}

Tensor Packet::operator[](std::string_view name) const {
  const auto field = std::ranges::find(fields_, name, &Field::name);
  if (field == fields_.end()) fail<InternalError>("packet: there is no field {}", name);
  if (field->words == 0) return {};
  return place_.narrow(0, field->first, field->words).view(field->dtype);
}

}  // namespace heddle::llm
