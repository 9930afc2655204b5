#include "llm/batch.h"

#include <algorithm>

#include "base/math.h"

namespace heddle::llm {

Batch Batch::without_cache(const std::vector<std::span<const std::int32_t>>& sequences,
                           const Device& device) {
  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> offsets{0};
  std::int64_t longest = 0;
  for (const auto& sequence : sequences) {
    longest = std::max(longest, std::ssize(sequence));
    ids.insert(ids.end(), sequence.begin(), sequence.end());
    for (std::int32_t i = 0; i < std::ssize(sequence); ++i) positions.push_back(i);
    offsets.push_back(static_cast<std::int32_t>(ids.size()));
  }
  Packet packet;
  packet.add("ids", ids);
  packet.add("positions", positions);
  packet.add("offsets", offsets);
  Tensor place;
  packet.send(place, device);
  return {.cache = nullptr,
          .ids = packet["ids"],
          .positions = packet["positions"],
          .places = packet["positions"].unsqueeze(1).expand({-1, 3}),
          .offsets = packet["offsets"],
          .longest = longest};
}

void BatchRows::add_row(std::int32_t id, std::int32_t position, std::int32_t slot,
                        const Place& place) {
  ids_.push_back(id);
  sequences_.push_back(static_cast<std::int32_t>(sequences()));
  positions_.push_back(position);
  slots_.push_back(slot);
  places_.insert(places_.end(), place.begin(), place.end());
}

void BatchRows::add(const Input& input, std::int64_t first, std::int64_t end,
                    std::span<const std::int32_t> pages, std::int32_t state, std::int32_t next_id) {
  for (const ImageInput& image : input.images) {
    const std::int64_t from = std::max(first, image.first);
    const std::int64_t count = std::min(end, image.first + image.tokens) - from;
    if (count <= 0) continue;
    splices_.push_back(
        {rows() + from - first, image.image->embeddings.narrow(0, from - image.first, count)});
  }
  for (auto position = static_cast<std::int32_t>(first); position < end; ++position) {
    const std::int32_t later = position + input.later_shift;
    const std::int64_t slot = pages[position / kPageSize] * kPageSize + position % kPageSize;
    add_row(
        position < std::ssize(input.ids) ? input.ids[position] : next_id, position,
        static_cast<std::int32_t>(slot),
        position < std::ssize(input.places) ? input.places[position] : Place{later, later, later});
  }
  offsets_.push_back(static_cast<std::int32_t>(rows()));
  initial_rows_.push_back(first == 0 ? -1 : state);
  final_rows_.push_back(state);
  pages_.push_back(pages.first(ceil_div(end, kPageSize)));
}

void BatchRows::pad(std::int64_t rows) {
  for (std::int64_t i = 0; i < rows; ++i) add_row(0, -1, -1, {});
  offsets_.push_back(static_cast<std::int32_t>(this->rows()));
  initial_rows_.push_back(-1);
  final_rows_.push_back(-1);
  pages_.emplace_back();
}

std::int64_t BatchRows::widest() const {
  std::int64_t most = 1;
  for (const auto& pages : pages_) most = std::max(most, std::ssize(pages));
  return most;
}

void BatchRows::pack(Packet& packet, std::int64_t pages) const {
  // The table's rows stay multiples of 16 bytes, so every size is in one argument class.
  const std::int64_t width = round_up(pages, 4);
  std::vector<std::int32_t> table(sequences() * width);
  for (std::int64_t i = 0; i < sequences(); ++i)
    std::ranges::copy(pages_[i], table.begin() + i * width);
  packet.add("ids", ids_);
  packet.add("sequences", sequences_);
  packet.add("positions", positions_);
  packet.add("slots", slots_);
  packet.add("places", places_);
  packet.add("page_table", table);
  packet.add("offsets", offsets_);
  packet.add("initial_rows", initial_rows_);
  packet.add("final_rows", final_rows_);
}

Batch BatchRows::unpack(const Packet& packet, const KvCache& cache) const {
  return {.cache = &cache,
          .ids = packet["ids"],
          .sequences = packet["sequences"],
          .positions = packet["positions"],
          .slots = packet["slots"],
          .places = packet["places"].view({rows(), 3}),
          .page_table = packet["page_table"].view({sequences(), -1}),
          .offsets = packet["offsets"],
          .initial_rows = packet["initial_rows"],
          .final_rows = packet["final_rows"],
          .splices = splices_,
          .longest = packet["page_table"].numel() / sequences() * kPageSize};
}

}  // namespace heddle::llm
