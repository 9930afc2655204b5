// The private parts of the public classes, for this layer and for language bindings.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <heddle/data/loader.h>

namespace heddle::data {

class Prefetcher;

struct Access {
  /// A binding's own. With null, it is an object that C++ only passes on. With a record, it says
  /// what container the fields came from, and a batch gets that of its first sample.
  static const std::shared_ptr<const void>& binding(const Value& value) { return value.binding_; }
  static Value bound(Value value, std::shared_ptr<const void> binding) {
    value.binding_ = std::move(binding);
    return value;
  }

  static const std::shared_ptr<const Source>& source(const Dataset& dataset) {
    return dataset.source_;
  }
  static Dataset dataset(std::shared_ptr<const Source> source) {
    return Dataset(std::move(source));
  }

  /// It first leaves the loop before, which a garbage collector may not have dropped yet.
  static std::uint64_t begin_loop(Loader& loader);
  static std::optional<Batch> next_of(Loader& loader, std::uint64_t loop) {
    return loader.next_of(loop);
  }
  static void leave_loop(Loader& loader, std::uint64_t loop) { loader.leave_loop(loop); }
  static Prefetcher& prefetcher(Loader& loader);
};

}  // namespace heddle::data
