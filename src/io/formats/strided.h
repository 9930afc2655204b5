// Arrays with any strides and byte order, as NumPy and PyTorch store them.
#pragma once

#include "io/formats/contents.h"
#include "io/formats/source.h"

namespace heddle::io {

struct StridedArray {
  SharedSource source;
  std::int64_t offset = 0;  ///< Of the first element, in bytes. Not negative.
  DType dtype = DType::f32;
  Shape shape;
  Strides strides;  ///< Not negative.
  bool big_endian = false;
  /// Sign changes that PyTorch has put off. Only for floating and complex dtypes.
  bool negated = false;
  bool conjugated = false;
};

/// Throws `ValueError` unless every element lies inside the source. Decoding copies nothing more
/// where the array is row-major and little-endian already.
Entry strided_entry(const StridedArray& array);

/// The bytes that decoding the array produces or passes over, whichever is more.
std::int64_t decoding_cost(const StridedArray& array);

}  // namespace heddle::io
