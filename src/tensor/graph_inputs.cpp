#include "tensor/graph_inputs.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "runtime/callbacks.h"

namespace heddle::tensors {
namespace {

/// The storage that a capture uses and has not made.
struct GraphInputs : runtime::ReplayCheck {
  void require(std::span<const runtime::CaptureFate* const> others) const override {
    HEDDLE_REQUIRE(runtime::callback_depth() == 0,
                   "graph: a memory hook or listener cannot replay tensor calls, which could "
                   "overtake those that it interrupted; make the calls themselves");
    for (const auto& [storage, displacements] : all) {
      if (storage->displacements > displacements) {
        fail<Error>(
            "graph: a tensor that it uses has been replaced since the capture, as by converting a "
            "module, assigning to `data`, or changing an optimizer's schedule, flags or "
            "parameters; "
            "capture it again");
      }
      if (!storage->may_lack_values()) continue;
      const std::string lack = storage->lack_of_values(/*in_capture=*/false);
      const auto gives_values = [&](const auto* other) { return storage->is_given_by(*other); };
      if (!lack.empty() && std::ranges::none_of(others, gives_values))
        fail<Error>("graph: a tensor that it reads has no values, since {}", lack);
    }
    for (const auto& version : written) ++*version;
  }

  /// That it reads, with its displacements at the time.
  std::unordered_map<std::shared_ptr<Storage>, int> all;
  /// A replay counts as a write, so that the tape sees it.
  std::unordered_set<std::shared_ptr<std::atomic<std::int64_t>>> written;
};

}  // namespace

void note_captured(const Stream& stream, const runtime::CaptureFate& capture,
                   const Record& record) {
  std::unique_ptr<runtime::ReplayCheck>& check = runtime::replay_check(stream);
  if (!check) check = std::make_unique<GraphInputs>();
  for (const Region& region : record.reads) {
    const auto& storage = region.storage;
    // Holding exposed storage could keep scratch memory from being reused, so it goes unchecked.
    if (storage && storage->has_memory() && !storage->exposed && !storage->is_given_by(capture))
      static_cast<GraphInputs&>(*check).all.emplace(storage, storage->displacements);
  }
  for (const Region& region : record.writes) {
    if (region.storage && !region.storage->is_given_by(capture))
      static_cast<GraphInputs&>(*check).written.insert(region.storage->version_counter);
  }
}

}  // namespace heddle::tensors
