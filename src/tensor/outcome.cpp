#include "tensor/outcome.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "tensor/cross_check.h"
#include "tensor/graph_inputs.h"

namespace heddle::tensors {
namespace {

using Capture = std::shared_ptr<runtime::CaptureFate>;

std::string lack_of(const Region& region, bool in_capture) {
  return region.storage ? region.storage->lack_of_values(in_capture) : "";
}

std::string no_values(const char* operation, const std::string& lack) {
  return fmt::format("{}: a tensor has no values, since {}", operation, lack);
}

/// The storage that the record sets every element of, if any.
Storage* overwritten_by(const Record& record) {
  if (record.writes.empty() || !record.writes[0].storage) return nullptr;
  const Region& region = record.writes[0];
  return region.fills_storage() ? region.storage.get() : nullptr;
}

void note_launched(const Stream& stream, const Record& record, const Capture& capture) {
  if (capture) note_captured(stream, *capture, record);
  Storage* storage = overwritten_by(record);
  if (storage == nullptr || !storage->may_lack_values()) return;
  if (capture) return storage->await_replay(capture);
  storage->note_values();
}

void give_memory(const Stream& stream, Storage& storage, const Capture& capture) {
  if (storage.has_memory()) return;
  if (capture && !storage.may_lack_values()) storage.await_replay(capture);
  storage.allocate(stream);
}

struct Failure {
  std::exception_ptr error;
  std::string lack;  ///< Why its results have no values.

  /// Of the exception that is being handled.
  static Failure current() {
    Failure failure{std::current_exception(), "the call that was to write it failed"};
    try {
      throw;
    } catch (const std::exception& error) {
      failure.lack += fmt::format(" ({})", error.what());
    } catch (...) {
      failure.lack += " in a memory hook";
    }
    return failure;
  }
};

/// One try at a group.
class Attempt {
 public:
  Attempt(const Stream& stream, const Group& group)
      : stream_(stream), group_(group), capture_(runtime::capture_fate(stream)) {}

  Outcome run(bool may_put_off) {
    skip_those_without_inputs();
    allocate_results();
    if (may_put_off && !homeless_.empty()) return {homeless_.begin()->second.error, true};
    if (!homeless_.empty()) skip_those_that_need_the_homeless();
    try {
      launch_the_rest();
    } catch (const runtime::StreamCaptured&) {
      return {std::current_exception(), true};
    } catch (const OutOfMemoryError&) {
      lacked_memory_ = true;
      skip_all(keep(Failure::current()));
    } catch (...) {
      skip_all(keep(Failure::current()));
    }
    for (const Record& record : group_.records) {
      const auto skipped = skipped_.find(&record);
      if (skipped == skipped_.end()) {
        note_launched(stream_, record, capture_);
        continue;
      }
      for (const Region& region : record.writes) {
        if (region.storage) lose(*region.storage, skipped->second);
      }
    }
    for (const auto& [storage, failure] : homeless_) lose(*storage, failure);
    return {.error = first_error_, .lacked_memory = lacked_memory_};
  }

 private:
  Failure keep(Failure failure) {
    if (!first_error_) first_error_ = failure.error;
    return failure;
  }

  void skip_all(const Failure& failure) {
    for (const Record& record : group_.records) skipped_.emplace(&record, failure);
  }

  void skip_those_without_inputs() {
    std::map<const Storage*, std::string> lacks;  // As the group's earlier records leave them.
    const auto first_lack = [&](const Record& record) {
      for (const Region& region : record.reads) {
        const auto known = lacks.find(region.storage.get());
        std::string lack =
            known == lacks.end() ? lack_of(region, capture_ != nullptr) : known->second;
        if (!lack.empty()) return lack;
      }
      return std::string();
    };
    for (const Record& record : group_.records) {
      const std::string lack = first_lack(record);
      if (lack.empty()) {
        const Storage* whole = overwritten_by(record);
        if (whole != nullptr && (whole->may_lack_values() || lacks.contains(whole)))
          lacks[whole] = "";
        continue;
      }
      const Failure failure{std::make_exception_ptr(Error(no_values(record.name, lack))), lack};
      skipped_.emplace(&record, failure);
      // The cause has been thrown once, and a new result tells of it when it is used.
      if (record.is_update) keep(failure);
      for (const Region& write : record.writes) lacks[write.storage.get()] = lack;
    }
  }

  void allocate_results() {
    std::optional<runtime::NoPolicy> no_policy;  // It has had its try.
    for (const Record& record : group_.records) {
      for (const Region& region : record.writes) {
        Storage* storage = region.storage.get();
        if (storage == nullptr || skipped_.contains(&record) || homeless_.contains(storage) ||
            std::ranges::count(group_.unstored, storage) > 0) {
          continue;
        }
        try {
          give_memory(stream_, *storage, capture_);
        } catch (...) {
          const Failure failure = keep(Failure::current());
          lacked_memory_ = true;
          homeless_.emplace(storage, failure);
          if (!no_policy) no_policy.emplace();
        }
      }
    }
  }

  /// A pointwise kernel still computes such a result for the others, since updates count on that.
  void skip_those_that_need_the_homeless() {
    if (std::ranges::all_of(group_.records, &Record::is_pointwise)) return;
    std::map<Storage*, Failure> lost = homeless_;
    for (const Record& record : group_.records) {
      for (const std::vector<Region>* regions : {&record.reads, &record.writes}) {
        for (const Region& region : *regions) {
          const auto found = lost.find(region.storage.get());
          if (found != lost.end()) skipped_.emplace(&record, found->second);
        }
      }
      const auto skipped = skipped_.find(&record);
      if (skipped != skipped_.end()) lost.emplace(record.writes[0].storage.get(), skipped->second);
    }
  }

  void launch_the_rest() const {
    if (skipped_.empty() && homeless_.empty()) return launch_and_check(stream_, group_);
    Group rest{.unstored = group_.unstored, .space = group_.space};
    for (const auto& [storage, failure] : homeless_) rest.unstored.push_back(storage);
    for (const Record& record : group_.records) {
      if (!skipped_.contains(&record)) rest.records.push_back(record);
    }
    if (!rest.records.empty()) launch(stream_, rest);
  }

  void lose(Storage& storage, const Failure& failure) const {
    // A capture runs nothing, so the tensor is as it was. It is the graph that would be wrong.
    if (capture_ && storage.has_memory() && !storage.awaits(capture_)) {
      if (!capture_->failure) capture_->failure = failure.error;
      return;
    }
    storage.lose_values(failure.lack);
  }

  const Stream& stream_;
  const Group& group_;
  const Capture capture_;
  std::map<const Record*, Failure> skipped_;
  std::map<Storage*, Failure> homeless_;  // Results that got no memory.
  std::exception_ptr first_error_;
  bool lacked_memory_ = false;
};

}  // namespace

void require_values(const Stream& stream, const char* operation, const Region& region) {
  const std::string lack = lack_of(region, runtime::is_capturing(stream));
  if (!lack.empty()) throw Error(no_values(operation, lack));
}

bool has_values(const Stream& stream, const Record& record) {
  return std::ranges::all_of(record.reads, [&](const Region& region) {
    return lack_of(region, runtime::is_capturing(stream)).empty();
  });
}

void run_at_once(const Stream& stream, Record record) {
  const Capture capture = runtime::capture_fate(stream);
  for (const Region& region : record.reads) require_values(stream, record.name, region);
  for (const Region& region : record.writes) {
    if (region.storage) give_memory(stream, *region.storage, capture);
  }
  Group group;
  group.records.push_back(std::move(record));
  launch_and_check(stream, group);
  note_launched(stream, group.records[0], capture);
}

Outcome run_accepted(const Stream& stream, const Group& group, bool may_put_off) noexcept {
  return Attempt(stream, group).run(may_put_off);
}

}  // namespace heddle::tensors
