#include "libs/staging.h"

namespace heddle::libs {

using namespace kernel;

void Staging::write(int columns, const Pair& pair, const Send& send, const Value& lane) const {
  const DType dtype = tiles_.layout().dtype;
  const int width = tiles_.layout().columns;
  const int pieces = columns / width;
  for (int piece = 0; piece < pieces; ++piece) {
    const SharedTile buffer = tiles_.stage(subgroup_index() * buffers_ + piece % buffers_);
    // The copies that have started since the one that last used this buffer.
    const int later = piece < buffers_ ? (pieces - 1 - piece) % buffers_ + piece : buffers_ - 1;
    if_(lane_index() == 0, [&] { tensor_store_wait(later); });
    subgroup_barrier();
    for (int offset = 0; offset < width; offset += 16) {
      std::vector<Value> pairs;
      for (int index = 0; index < 8; index += 2)
        pairs.push_back(cast(pair((piece * width + offset) / 2 + index), dtype));
      store_matrices(buffer.memory(), buffer.index(lane & 15, offset + (lane >> 4) * 8),
                     concatenate(pairs));
    }
    fence_async();
    subgroup_barrier();
    send(buffer, piece * width);
    if_(lane_index() == 0, [] { tensor_store_commit(); });
  }
}

void Staging::copy(const std::function<void()>& start) { if_(lane_index() == 0, start); }

void Staging::finish() {
  if_(lane_index() == 0, [] { tensor_store_wait(); });
}

}  // namespace heddle::libs
