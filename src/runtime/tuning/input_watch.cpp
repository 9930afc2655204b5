#include "runtime/tuning/input_watch.h"

#include <algorithm>

#include "base/hash.h"
#include "runtime/tuning/scratch.h"

namespace heddle::autotune {

InputWatch::InputWatch(Stream stream, const Call& call, const std::vector<Operand>& given)
    : stream_(std::move(stream)) {
  for (std::size_t i = 0; i < given.size(); ++i) {
    const AnyBuffer& live = call.operands[i].view.buffer();
    if (!live.overlaps(given[i].view.buffer())) continue;
    const AnyBuffer memory = live.reinterpret(DType::u8);
    inputs_.push_back({i, memory, hash_of(memory)});
  }
}

std::optional<std::size_t> InputWatch::find_changed() {
  for (const Input& input : inputs_) {
    if (!changed_ && hash_of(input.memory) != input.hash) changed_ = input.operand;
  }
  return changed_;
}

std::string InputWatch::hash_of(const AnyBuffer& memory) const {
  std::string hash;
  std::string piece;
  for (std::int64_t at = 0; at < memory.size(); at += kTransferBytes) {
    piece.resize(std::min(kTransferBytes, memory.size() - at));
    stream_.read(piece.data(), memory.slice(at, std::ssize(piece)));
    hash = content_hash(hash + content_hash(piece));
  }
  return hash;
}

}  // namespace heddle::autotune
