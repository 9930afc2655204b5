// Copies between an array and the elements of a table that indices name. Only the tensor layer
// calls these, and it has checked the shapes, the dtypes and that no output overlaps an input.
#pragma once

#include <string_view>
#include <vector>

#include <heddle/runtime.h>

namespace heddle::prim {

/// Names an element of a table for each position of an array.
///
/// The table has an axis for each of the indices, and then the array's axes, with a stride of 0
/// along those that it does not follow. Position `p` names `table[indices[0][p], ..., p]`.
struct Lookup {
  /// i32 or i64, in the array's shape.
  std::vector<View> indices;
  /// Whether a negative index counts from the end.
  bool wraps = false;
  /// A promise that no two positions name one element.
  bool distinct = false;
  /// A string literal. An index out of range accesses nothing, and fails an assertion that opens
  /// with this. Leave it empty where there can be no such index.
  std::string_view operation;
  /// The array's axes that the table follows backwards.
  std::vector<int> reversed;
};

void gather(const Stream& stream, const View& out, const View& table, const Lookup& lookup);

/// Of the positions that name one element, the last in row-major order writes it.
void scatter(const Stream& stream, const View& table, const View& values, const Lookup& lookup);

/// With `Feature::serial_blocks` it adds in row-major order, and else in any. A sum of bools is
/// their `or`.
void scatter_add(const Stream& stream, const View& table, const View& values, const Lookup& lookup);

/// Whether `scatter_add` takes the dtype there: narrow integers have no atomics.
bool can_scatter_add(const Target& target, DType dtype);

}  // namespace heddle::prim
