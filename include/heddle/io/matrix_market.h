// Matrix Market files. docs/sparse.md says which of their forms are read.
#pragma once

#include <string>

#include <heddle/tensor/factories.h>
#include <heddle/tensor/sparse.h>

namespace heddle::io {

/// As COO, in the file's order and with symmetry spelled out. Where the dtype is left out it is
/// f64, complex128, i64 or u64, as the file says. Throws `IoError`, or `ValueError` with the line
/// at fault.
SparseTensor read_matrix_market(const std::string& path, const TensorOptions& options = {});

/// In the general coordinate form, with all the digits that the values need. Throws `IoError`, and
/// then leaves a file at `path` as it was.
void write_matrix_market(const std::string& path, const SparseTensor& matrix);

}  // namespace heddle::io
