// The start of a .npy file: a signature, a version, a length, and a dictionary in Python's syntax.
#pragma once

#include <optional>
#include <string>

#include "io/formats/source.h"

namespace heddle::io {

constexpr std::string_view kNpySignature = "\x93NUMPY";

struct NpyHeader {
  std::int64_t size = 0;       ///< Of all that comes before the elements.
  std::string type;            ///< As written, such as "<f4".
  std::optional<DType> dtype;  ///< Nothing where Heddle has no such type.
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

/// Reads versions 1 to 3.
NpyHeader read_npy_header(const Source& file);

/// Version 1, row-major and little-endian. Throws `ValueError` for a dtype that NumPy lacks.
std::string format_npy_header(DType dtype, const Shape& shape);

}  // namespace heddle::io
