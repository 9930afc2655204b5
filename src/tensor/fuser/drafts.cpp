#include "tensor/fuser/drafts.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "tensor/pointwise.h"
#include "tensor/reduction.h"

namespace heddle::tensors {
namespace {

using Kind = Draft::Kind;

// Each array costs a thread registers, and the launch an argument for each axis.
constexpr int kMostArrays = 16;
// This also counts scratch, and results that only later records read. Most of those join the kernel
// in their turn, and are never stored.
constexpr int kMostBuffers = 32;
// Where rows do not fit in registers, each further reduction computes its producers again.
constexpr std::size_t kMostReductions = 8;
constexpr std::size_t kMostDirections = 2;
// Enough for a cast and a scale, and little to repeat.
constexpr std::size_t kMostRepeatedRecords = 4;
// Up to here, repeating any operator costs less than a launch.
constexpr std::int64_t kMostForCostlyRepeats = 1 << 16;
constexpr std::size_t kArenaBytesARecord = 256;

Kind kind_of(const Record& record) {
  if (record.is_pointwise()) return Kind::pointwise;
  if (std::holds_alternative<GemmCall>(record.call)) return Kind::gemm;
  const bool reduces = std::holds_alternative<ReductionCall>(record.call);
  return reduces && record.reads[0].count() > 0 ? Kind::reduction : Kind::closed;
}

bool may_mix(const Draft& a, const Draft& b) {
  const auto [simpler, other] = std::minmax(a.kind, b.kind);
  return other != Kind::closed && (other != Kind::gemm || simpler == Kind::pointwise);
}

bool is_worth_repeating(const Drafts& drafts, const Draft& smaller, const Draft& larger) {
  const auto is_cheap = [&](int member) {
    const Pointwise& op = *std::get<PointwiseCall>(drafts.record(member).call).op;
    return op.is_plain || op.packs || op.typing == Typing::predicate;
  };
  return smaller.members.size() <= kMostRepeatedRecords &&
         (larger.count() <= kMostForCostlyRepeats ||
          std::ranges::all_of(smaller.members, is_cheap));
}

}  // namespace

int most_buffers(int max_buffers) {
  return max_buffers == 0 ? kMostBuffers : std::min(max_buffers, kMostBuffers);
}

int scratch_buffers(const Record& record) {
  const auto* reduction = std::get_if<ReductionCall>(&record.call);
  // A second pass takes partial results, and may leave totals for a third.
  return reduction == nullptr ? 0 : reduction->op->gives_position ? 3 : 2;
}

/// One try at merging two drafts. Only the first may be depended on by the second.
class Drafts::Merger {
 public:
  /// `host` is one of the two, and the other lies along its `span`.
  Merger(Drafts& all, int first, int second, int host, AxisSet span)
      : all_(all),
        first_(first),
        second_(second),
        host_(host),
        guest_(first + second - host),
        overlay_(Overlay::of(all[host].space, span, all[guest_].space)),
        merged_(&all.arena_) {
    const Draft& a = all[first];
    const Draft& b = all[second];
    merged_.kind = std::max(a.kind, b.kind);
    merged_.has_update = a.has_update || b.has_update;
    merged_.has_smaller_members =
        a.has_smaller_members || b.has_smaller_members || span != all_axes(all[host].space);
  }

  bool is_possible() {
    if (!overlay_ || !gather_reductions() || !depends_by_elements()) return false;
    gather_arrays();
    // Any other may run as several kernels, with scratch memory that can be lacking.
    const bool is_plain = merged_.kind == Kind::pointwise && !merged_.has_smaller_members;
    if (!is_plain && (merged_.has_update || overwrites_a_load())) return false;
    return fits() && !all_.depends_on(second_, first_, /*directly=*/false);
  }

  bool stores_a_result_of(int draft) const {
    return std::ranges::any_of(merged_.results, [&](const Draft::Array& result) {
      return all_.draft_of_[result.record] == draft;
    });
  }

  void commit() {
    const bool first_stays = all_[first_].members.size() >= all_[second_].members.size();
    const int stays = first_stays ? first_ : second_;
    const int goes = first_ + second_ - stays;
    for (const int draft : {first_, second_}) {
      if (draft == host_ && all_[draft].space.size() == overlay_->space().size()) continue;
      for (const int member : all_[draft].members) all_.spans_[member] = write_span(member);
    }
    auto& members = merged_.members = std::move(all_.drafts_[stays].members);
    for (const int member : all_[goes].members) {
      all_.draft_of_[member] = stays;
      members.insert(std::ranges::upper_bound(members, member), member);
    }
    merged_.space.assign(overlay_->space().begin(), overlay_->space().end());
    all_.drafts_[stays] = std::move(merged_);
    all_.drafts_[goes].members.clear();
  }

 private:
  using Access = Dependences::Access;

  bool is_member(int record) const {
    return record < all_.record_count() &&
           (all_.draft_of_[record] == first_ || all_.draft_of_[record] == second_);
  }

  AxisSet write_span(int record) const {
    const AxisSet span = all_.spans_[record];
    return all_.draft_of_[record] == host_ ? overlay_->from_host(span) : overlay_->from_guest(span);
  }

  AxisSet span_of(int record, bool writes) const {
    const AxisSet span = write_span(record);
    return writes ? span : read_span(all_.record(record), span, overlay_->space());
  }

  bool is_factor(int record, bool writes) const {
    return !writes && std::holds_alternative<GemmCall>(all_.record(record).call);
  }

  bool gather_reductions() {
    std::vector<AxisSet> directions;
    for (const int draft : {first_, second_}) {
      for (const int record : all_[draft].reductions) {
        merged_.reductions.push_back(record);
        if (std::ranges::count(directions, write_span(record)) == 0)
          directions.push_back(write_span(record));
      }
    }
    return merged_.reductions.size() <= kMostReductions && directions.size() <= kMostDirections;
  }

  /// Whether each position of the second depends only on that position of the first.
  bool depends_by_elements() const {
    for (const int member : all_[second_].members) {
      for (const auto& [earlier, later] : all_.edges_to(member)) {
        if (all_.draft_of_[earlier->record] != first_) continue;
        if (is_factor(earlier->record, earlier->writes) || is_factor(member, later->writes) ||
            !coincide_in(overlay_->space(), span_of(earlier->record, earlier->writes),
                         *earlier->region, span_of(member, later->writes), *later->region)) {
          return false;
        }
      }
    }
    return true;
  }

  void gather_arrays() {
    const auto add = [&](Draft::Arrays& arrays, const Draft::Array& next, bool writes) {
      const auto is_same = [&](const Draft::Array& known) {
        return known.region->coincides_with(*next.region) &&
               span_of(known.record, writes) == span_of(next.record, writes) &&
               !is_factor(known.record, writes) && !is_factor(next.record, writes);
      };
      if (std::ranges::none_of(arrays, is_same)) arrays.push_back(next);
    };
    merged_.loads = all_[first_].loads;
    for (const Draft::Array& load : all_[second_].loads) {
      const auto gives_it = [&](const Edge& edge) {
        return edge.later->region == load.region && all_.draft_of_[edge.earlier->record] == first_;
      };
      if (std::ranges::none_of(all_.edges_to(load.record), gives_it))
        add(merged_.loads, load, /*writes=*/false);
    }
    const auto reads_outside = [&](const Access& a) { return !a.writes && !is_member(a.record); };
    for (const int draft : {first_, second_}) {
      for (const Draft::Array& result : all_[draft].results) {
        const Storage* storage = result.region->storage.get();
        if (is_held(*storage) ||
            std::ranges::any_of(all_.dependences_.accesses_to(storage), reads_outside)) {
          add(merged_.results, result, /*writes=*/true);
        }
      }
    }
  }

  bool overwrites_a_load() const {
    return std::ranges::any_of(merged_.loads, [&](const Draft::Array& load) {
      const auto accesses = all_.dependences_.accesses_to(load.region->storage.get());
      return std::ranges::any_of(accesses, [&](const Access& access) {
        return access.writes && is_member(access.record) &&
               access.region->may_overlap(*load.region);
      });
    });
  }

  bool fits() const {
    int arrays = static_cast<int>(merged_.loads.size());
    int buffers = arrays;
    for (const Draft::Array& result : merged_.results) {
      const auto is_it = [&](const Draft::Array& load) {
        return load.region->coincides_with(*result.region);
      };
      if (std::ranges::any_of(merged_.loads, is_it)) continue;
      arrays += is_held(*result.region->storage) ? 1 : 0;
      ++buffers;
    }
    for (const int record : merged_.reductions) buffers += scratch_buffers(all_.record(record));
    return arrays <= kMostArrays && buffers <= all_.most_buffers_;
  }

  Drafts& all_;
  const int first_;
  const int second_;
  const int host_;
  const int guest_;
  const std::optional<Overlay> overlay_;
  Draft merged_;
};

Drafts::Drafts(std::vector<const Record*> records, std::span<const Record> later, int max_buffers)
    : arena_(kArenaBytesARecord * (records.size() + 1)),
      records_(std::move(records)),
      dependences_(records_, later),
      most_buffers_(most_buffers(max_buffers)),
      draft_of_(records_.size()),
      spans_(records_.size()) {
  std::iota(draft_of_.begin(), draft_of_.end(), 0);
  drafts_.reserve(records_.size());
  for (int i = 0; i < record_count(); ++i) {
    Draft& draft = drafts_.emplace_back(&arena_);
    draft.kind = kind_of(record(i));
    draft.members = {i};
    if (draft.kind == Kind::closed) continue;
    const Shape& shape = own_shape(record(i));
    draft.space.assign(shape.begin(), shape.end());
    std::erase(draft.space, 1);
    spans_[i] = own_span(record(i));
    for (const Region& read : record(i).reads) {
      if (read.storage) draft.loads.push_back({i, &read});
    }
    draft.results = {{i, record(i).writes.data()}};
    if (draft.kind == Kind::reduction) draft.reductions = {i};
    draft.has_update = record(i).is_update;
  }
}

bool Drafts::merge_along(const Edge& edge, bool may_repeat) {
  const int first = draft_of(edge.earlier->record);
  const int second = draft_of(edge.later->record);
  if (first == second || !may_mix(drafts_[first], drafts_[second]) ||
      record(edge.earlier->record).thread != record(edge.later->record).thread) {
    return false;
  }
  const int host = drafts_[first].count() >= drafts_[second].count() ? first : second;
  const Draft& larger = drafts_[host];
  const Draft& smaller = drafts_[first + second - host];
  AxisSet span = all_axes(larger.space);
  bool repeats = false;
  if (smaller.count() != larger.count()) {
    if (smaller.kind != Kind::pointwise || larger.kind == Kind::gemm) return false;
    const auto& [storage, member, writes, region] = *(host == first ? edge.earlier : edge.later);
    span = writes ? spans_[member] : read_span(record(member), spans_[member], larger.space);
    span = varying_axes(strides_in(larger.space, span, *region));
    repeats = std::ranges::none_of(larger.reductions, [&](int r) { return spans_[r] == span; });
    if (repeats && (!may_repeat || host == first || !is_worth_repeating(*this, smaller, larger)))
      return false;
  }
  Merger merger(*this, first, second, host, span);
  if (!merger.is_possible() || (repeats && merger.stores_a_result_of(first))) return false;
  merger.commit();
  return true;
}

bool Drafts::merge_unrelated(int first, int second) {
  if (!may_mix(drafts_[first], drafts_[second]) ||
      record(drafts_[first].members[0]).thread != record(drafts_[second].members[0]).thread) {
    return false;
  }
  Merger merger(*this, first, second, first, all_axes(drafts_[first].space));
  if (!merger.is_possible() || depends_on(first, second, true) || depends_on(second, first, true))
    return false;
  merger.commit();
  return true;
}

bool Drafts::depends_on(int draft, int other, bool directly) const {
  std::vector<int> reached;
  for (std::size_t next = 0; next <= reached.size(); ++next) {
    const int from = next == 0 ? draft : reached[next - 1];
    for (const int member : drafts_[from].members) {
      for (const Edge& edge : edges_to(member)) {
        const int to = draft_of(edge.earlier->record);
        if (to == other && (directly || from != draft)) return true;
        if (to != other && to != from && std::ranges::count(reached, to) == 0)
          reached.push_back(to);
      }
    }
  }
  return false;
}

std::vector<int> Drafts::in_order() const {
  std::vector<int> order;
  std::vector<bool> seen(drafts_.size());
  const std::function<void(int)> visit = [&](int draft) {
    seen[draft] = true;
    for (const int member : drafts_[draft].members) {
      for (const Edge& edge : edges_to(member)) {
        if (!seen[draft_of(edge.earlier->record)]) visit(draft_of(edge.earlier->record));
      }
    }
    order.push_back(draft);
  };
  for (int i = 0; i < record_count(); ++i) {
    if (drafts_[draft_of(i)].members.back() == i && !seen[draft_of(i)]) visit(draft_of(i));
  }
  return order;
}

}  // namespace heddle::tensors
