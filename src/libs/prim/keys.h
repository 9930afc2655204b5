// The order of keys, which sorting, selecting and searching share.
#pragma once

#include "libs/map.h"

namespace heddle::prim {

/// Kernels move keys as their bits, and compare their ranks.
struct KeyOrder {
  DType dtype;
  bool descending = false;

  /// u32, or u64 for keys of that width.
  DType rank_dtype() const { return size_of(dtype) == 8 ? DType::u64 : DType::u32; }
  /// An unsigned integer that rises along the order, and has no more bits than the key.
  kernel::Value rank(const kernel::Value& bits) const;

  void bind(libs::Arguments& arguments) const {
    arguments.choice("key_dtype", dtype).choice("descending", descending);
  }
  static KeyOrder of(const libs::Inputs& inputs) {
    return {inputs.choice<DType>("key_dtype"), inputs.choice<bool>("descending")};
  }
};

/// Lines along the last axes, after one or more that they share. `keys` and `values` are seen as
/// bits. The outputs are optional, and only `sort_short` takes shorter ones.
struct Sorting {
  View values;
  View indices;
  View keys;
  KeyOrder order;
};

/// Checks the arguments of `sort` or `topk`. Nothing where there is no work.
std::optional<Sorting> prepare_sorting(std::string_view name, const Stream& stream,
                                       const View& values, const View& indices, const View& keys,
                                       int axis, bool descending);

/// The longest line of `sort_short`.
inline constexpr int kLongestShortLine = 1024;

/// Sorts in shared memory.
void sort_short(const Stream& stream, const Sorting& sorting);

/// Only the ranks' low `bits` may differ.
void sort_by_digits(const Stream& stream, const Sorting& sorting, int bits);

/// `sort` of a vector of integers from 0 to before `end`, in as few passes as that allows.
void sort_below(const Stream& stream, const View& values, const View& indices, const View& keys,
                std::int64_t end);

/// How many of the first `count` places hold, where those that do come first.
kernel::Value count_while(const kernel::Value& count,
                          const std::function<kernel::Value(const kernel::Value& place)>& holds);

}  // namespace heddle::prim
