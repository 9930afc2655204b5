// Sparse matrices on views of buffers. Whatever makes a pattern waits for the stream. The rest only
// queue work, once a pattern has the tables that their first call makes. Arguments that do not fit
// throw `ValueError`. docs/sparse.md has the methods.
#pragma once

#include <array>
#include <memory>
#include <string_view>

#include <heddle/runtime.h>

namespace heddle::sparse {

///     format   offsets            indices                         values
///     csr      [rows + 1]         [entries]: columns              [entries]
///     csc      [columns + 1]      [entries]: rows                 [entries]
///     coo                         [2, entries]: rows, columns     [entries]
///     bsr      [rows / R + 1]     [blocks]: columns of blocks     [blocks, R, C]
///     ell                         [rows, width]: columns, or -1   [rows, width]
enum class Format : std::uint8_t { csr, csc, coo, bsr, ell };

/// The enumerator's name.
std::string_view to_string(Format format);

struct Layout {
  Format format = Format::csr;
  /// What offsets and indices count from: 0 or 1.
  int base = 0;
  /// R and C, for `bsr`. They divide the matrix's sizes.
  std::array<std::int64_t, 2> block = {1, 1};

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// Where a matrix's entries are. It never changes, and copies share it. Its sizes and its number of
/// entries are below 2^30. Entries may come in any order, and those at one place count as their
/// sum.
class Pattern {
 public:
  /// Checks and copies the i32 or i64 arrays. Throws `ValueError` for offsets that do not rise from
  /// the base to the end of the indices, and for an index outside the matrix.
  Pattern(const Stream& stream, const Shape& shape, const Layout& layout, const View& offsets,
          const View& indices);

  Device device() const;
  /// [rows, columns].
  Shape shape() const;
  Layout layout() const;
  Shape values_shape() const;

  /// Copies, as i64. Offsets are undefined where the format has none.
  View offsets(const Stream& stream) const;
  View indices(const Stream& stream) const;

  /// Of the same values, so CSR becomes CSC. Throws `UnsupportedError` for BSR and ELL.
  Pattern transposed() const;

 private:
  friend class Structure;
  Pattern() = default;

  std::shared_ptr<const class Structure> structure_;
  bool flipped_ = false;
};

/// The values have any dtype but fp8. Products take floats.
struct Matrix {
  Pattern pattern;
  View values;
};

// A matrix that these make has its entries in order, each place once.

Matrix convert(const Stream& stream, const Matrix& a, const Layout& layout);
/// Of the elements that are not zero.
Matrix from_dense(const Stream& stream, const View& dense, const Layout& layout = {});
/// `alpha * a + beta * b` for floats, in the layout of `a`. Entries that cancel stay.
Matrix add(const Stream& stream, const Matrix& a, const Matrix& b, double alpha = 1,
           double beta = 1);
/// `a * b`, as CSR in the base of `a`. It holds all the products of entries at once, and there must
/// be fewer than 2^30.
Matrix spgemm(const Stream& stream, const Matrix& a, const Matrix& b);

// `dense` has the matrix's shape and dtype. For a matrix of one row it may be a vector.

/// Copies the elements at the pattern's places to the values. Each of the entries at one place gets
/// the whole element.
void gather(const Stream& stream, const Matrix& out, const View& dense);
/// The reverse. The other elements stay.
void scatter(const Stream& stream, const View& dense, const Matrix& a);
/// The same, with zeros for the others.
void to_dense(const Stream& stream, const View& dense, const Matrix& a);

/// `out = alpha * product + beta * out`. With a `beta` of 0, the old values are not read.
struct Scaling {
  double alpha = 1;
  double beta = 0;
};

// The operands have one dtype, and f16 and bf16 are summed in f32. Results are the same in every
// run.

/// Of `a`, or its transpose, and a vector.
void spmv(const Stream& stream, const View& y, const Matrix& a, const View& x,
          const Scaling& scaling = {}, bool transposed = false);
/// The same with a matrix.
void spmm(const Stream& stream, const View& y, const Matrix& a, const View& x,
          const Scaling& scaling = {}, bool transposed = false);
/// Of dense `a` [rows, K] and `b` [K, columns], for each entry, as in `gather`.
void sddmm(const Stream& stream, const Matrix& out, const View& a, const View& b,
           const Scaling& scaling = {});

}  // namespace heddle::sparse
