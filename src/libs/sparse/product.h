// A checked product of a sparse matrix with a dense one.
#pragma once

#include "libs/sparse/structure.h"

namespace heddle::sparse {

struct Product {
  Pattern pattern;
  View y;       ///< [rows, N].
  View values;  ///< [slots].
  View x;       ///< [columns, N].
  Scaling scaling;

  /// Adds those arrays, "offsets" and "slots", and what `store_scaled` needs.
  libs::Arguments arguments(const Stream& stream) const;
};

/// Adds "alpha", and "beta" unless it is 0.
void bind_scaling(libs::Arguments& arguments, DType dtype, const Scaling& scaling);
/// Writes the lanes of `sums` from that column of a row.
void store_scaled(const libs::Inputs& inputs, const libs::Array& row, const kernel::Value& column,
                  const kernel::Value& sums);

/// For one column on a GPU. Each subgroup takes `chunks` vectors of entries in each thread.
void multiply_by_entries(const Stream& stream, const Product& product, int chunks);
/// A thread takes `vectors` of columns of a row or of a piece of one, `batch` entries at once.
void multiply_by_rows(const Stream& stream, const Product& product, int vectors, int batch);

}  // namespace heddle::sparse
