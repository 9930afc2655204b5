// How library kernels are written and launched.
//
// A family is one body with a `Config` of host values. Arguments have names, so that shared code
// (an epilogue, say) can add its own and find them again. The body is a plain function: it can
// depend only on what keys its compiled variants.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <heddle/kernel.h>

#include "libs/kernels.h"

namespace heddle::libs {

/// What a kernel is specialised on about one named argument, beyond its `ArgumentClass`.
struct Slot {
  std::string_view name;  ///< It lives as long as the process.
  std::size_t first = 0;  ///< Its first parameter. An array's strides follow its buffer.
  int rank = 0;
  unsigned unit_axes = 0;  ///< A bit for each axis of stride 1, which is not passed.
  bool aligned = false;    ///< The start and the other strides are multiples of 16 bytes.
  const void* code = nullptr;
  int choice = 0;

  friend bool operator==(const Slot&, const Slot&) = default;
};

/// Whether the last axis has stride 1, and its size, the start and the other strides are all
/// multiples of 16 bytes: whether every row is whole aligned vectors.
bool has_whole_vectors(const View& view);

/// The view with a size of 1 along each axis of stride 0 but the last two.
View without_repeats(const View& matrices);

/// The host's side of a launch.
class Arguments {
 public:
  Arguments() {
    constexpr std::size_t kUsual = 32;
    slots_.reserve(kUsual);
    list_.reserve(kUsual);
  }

  /// An undefined view adds nothing.
  Arguments& in(std::string_view name, const View& view) { return array(name, view, false); }
  Arguments& out(std::string_view name, const View& view) { return array(name, view, true); }
  Arguments& scalar(std::string_view name, DType dtype, const kernel::Operand<>& number);
  Arguments& add(std::string_view name, const kernel::Argument& scalar);
  /// An i32.
  Arguments& count(std::string_view name, std::int64_t number) {
    return scalar(name, DType::i32, number);
  }
  /// An i64.
  Arguments& size(std::string_view name, std::int64_t number) {
    return scalar(name, DType::i64, number);
  }
  Arguments& tensor_map(std::string_view name, const kernel::TiledView& tiled,
                        bool writable = false);
  /// A tensor map of a batch of matrices, whose leading strides may be 0. See `Inputs::corner`.
  Arguments& batch_map(std::string_view name, kernel::TiledView tiled);
  /// A fact with no value, for `Inputs::has`.
  Arguments& flag(std::string_view name, bool holds);
  /// A host value that the kernel is specialised on: a small integer or an enumerator.
  template <class Choice>
  Arguments& choice(std::string_view name, Choice value) {
    slots_.push_back({.name = name, .choice = static_cast<int>(value)});
    return *this;
  }
  /// An object that traces a part of the body. It never changes, and lives as long as the process.
  Arguments& code(std::string_view name, const void* object);

  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<kernel::Argument>& list() const { return list_; }

 private:
  Arguments& array(std::string_view name, const View& view, bool writable);

  std::vector<Slot> slots_;
  std::vector<kernel::Argument> list_;
};

/// A view, inside a kernel. Writing is an error unless it was added by `Arguments::out`.
class Array {
 public:
  using Position = std::initializer_list<kernel::Operand<>>;

  Array(const Slot& slot, const kernel::Parameters& parameters);

  const kernel::InOut<kernel::Dynamic>& memory() const { return memory_; }
  DType dtype() const { return memory_.dtype(); }
  /// What is left once the leading axes have these coordinates.
  Array select(std::span<const kernel::Value> coordinates) const;
  bool has_unit_stride(int axis) const { return ((slot_.unit_axes >> axis) & 1U) != 0; }
  /// i64.
  const kernel::Value& stride(int axis) const { return strides_.at(axis); }
  /// The i64 index in `memory()`; a vector if a coordinate is one.
  kernel::Value index(Position position) const;

  /// `lanes` elements along the last axis, or one for each lane of vector coordinates.
  /// `access.aligned` promises only that the last coordinate is a multiple of `lanes`.
  kernel::Value load(Position position, int lanes = 1, kernel::Access access = {}) const;
  /// The same, as f32.
  kernel::Value load_f32(Position position, int lanes = 1, const kernel::Access& access = {}) const;
  /// Casts to the array's dtype.
  void store(Position position, const kernel::Value& value, kernel::Access access = {}) const;

 private:
  kernel::Value run_index(Position position, int lanes, kernel::Access& access) const;

  Slot slot_;
  kernel::InOut<kernel::Dynamic> memory_;
  std::optional<kernel::Value> start_;
  std::vector<kernel::Value> strides_;
};

/// The kernel's side of `Arguments`.
class Inputs {
 public:
  Inputs(const std::vector<Slot>& slots, const kernel::Parameters& parameters)
      : slots_(slots), parameters_(parameters) {}

  bool has(std::string_view name) const;
  kernel::Value scalar(std::string_view name) const {
    return parameters_.get<kernel::Value>(find(name).first);
  }
  template <class Choice = int>
  Choice choice(std::string_view name) const {
    return static_cast<Choice>(find(name).choice);
  }
  template <class Object>
  const Object& code(std::string_view name) const {
    return *static_cast<const Object*>(find(name).code);
  }
  Array array(std::string_view name) const { return {find(name), parameters_}; }
  kernel::TensorMap tensor_map(std::string_view name) const {
    return parameters_.get<kernel::TensorMap>(find(name).first);
  }
  /// The corner of a tile in a `batch_map`: the matrix that `batch` names, and a place in that.
  std::vector<kernel::Value> corner(std::string_view name, std::span<const kernel::Value> batch,
                                    const std::vector<kernel::Value>& place) const;
  /// All that were added under one name, in order.
  std::vector<kernel::Value> scalars(std::string_view name) const;
  std::vector<Array> arrays(std::string_view name) const;

 private:
  const Slot& find(std::string_view name) const;

  const std::vector<Slot>& slots_;
  const kernel::Parameters& parameters_;
};

/// For a body that needs no host values.
struct NoConfig {
  friend bool operator==(const NoConfig&, const NoConfig&) = default;
};

bool same_options(const kernel::KernelOptions& a, const kernel::KernelOptions& b);

/// `Config` has `operator==`.
template <class Config = NoConfig>
class Family {
 public:
  using Body = void (*)(const Config&, const Inputs&);

  Family(KernelName name, Body body) : name_(name.claim()), body_(body) {}

  void launch(const Stream& stream, const Config& config, const kernel::KernelOptions& options,
              const kernel::LaunchOptions& size, const Arguments& arguments) {
    find(config, options, arguments.slots()).launch(stream, size, arguments.list());
  }

 private:
  struct Member {
    Config config;
    kernel::KernelOptions options;
    std::vector<Slot> slots;
    kernel::AnyKernel kernel;
  };

  const kernel::AnyKernel& find(const Config& config, const kernel::KernelOptions& options,
                                const std::vector<Slot>& slots) {
    const std::scoped_lock lock(mutex_);
    for (const Member& member : members_) {
      if (member.config == config && member.slots == slots && same_options(member.options, options))
        return member.kernel;
    }
    const kernel::AnyKernel kernel(
        std::string(name_), options,
        [body = body_, config, slots](const kernel::Parameters& parameters) {
          body(config, Inputs(slots, parameters));
        });
    members_.push_back({config, options, slots, kernel});
    return members_.back().kernel;
  }

  std::string_view name_;
  Body body_;
  std::mutex mutex_;
  std::list<Member> members_;
};

}  // namespace heddle::libs
