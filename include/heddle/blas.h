// Linear algebra on views of buffers, with any strides and alignment. Each function queues its work
// on the stream, and throws `ValueError` where shapes or dtypes do not fit, or where what it writes
// overlaps what it reads. docs/blas.md has the schedules.
#pragma once

#include <array>
#include <string_view>

#include <heddle/libs/schedule.h>
#include <heddle/runtime.h>

namespace heddle::blas {

/// Treats the product's columns as attention heads: turns the first of them by each row's angles,
/// and sends the last of them to a paged cache in place of the output.
struct Heads {
  /// f32 [M, D], from `dnn::rotary_angles`. D is the size of a head.
  View angles;
  /// How many heads are turned: the queries and the keys.
  std::int64_t rotated = 0;
  /// [pages, H, page size, D], which takes the last H heads: the keys, then the values.
  View cache;
  /// i32 [M]: `page * page size + place` for each row. A row whose slot is not in the cache stores
  /// nothing there.
  View slots;
};

/// A second product of the first's shape, such as LoRA's. Both hold f32, f16 or bf16.
struct LowRank {
  View a;  ///< [M, R].
  View b;  ///< [R, N].
};

enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

/// What `gemm` does besides multiplying, in this order. All of it is optional. It is done in f32,
/// or in f64 for an output of that. An output of integers takes only `alpha`, `residual` and
/// `beta`.
struct Fusion {
  /// [K]: RMS-normalises each row of `a`, and scales it by this.
  View norm_weight;
  float norm_epsilon = 1e-6F;
  /// Joins the product's sums.
  LowRank low_rank;
  /// Scales the product.
  double alpha = 1;
  /// f32 [M] and [N]: the scales of fp8 or i8 factors. A stride of 0 gives a whole matrix one.
  View row_scales;
  View column_scales;
  /// [N]: added to each row.
  View bias;
  Activation activation = Activation::none;
  /// Gives `silu(left half) * right half`, so the output has N / 2 columns.
  bool swiglu = false;
  /// [M, N]: with `swiglu`, it gets the two halves, as a backward pass needs them.
  View halves;
  /// The output has N - H * D columns. It excludes `swiglu` and `residual`.
  Heads heads;
  /// Has the output's shape, and is added last. It may be the output itself.
  View residual;
  /// Scales the residual. With 0 that is not read, so its NaNs have no effect.
  double beta = 1;
};

struct Options {
  /// Lets tensor cores multiply f32 factors, which rounds them to 11 significant bits.
  bool tf32 = false;
  Schedule schedule = Schedule::automatic;
  /// Into how many parts K is cut, up to 1,024. They are summed in a fixed order. With 0, it is cut
  /// where there are too few tiles to fill a GPU.
  int splits = 0;
};

/// `out = a * b` for each matrix of `a` [..., M, K] and `b` [..., K, N]. The leading sizes are the
/// same, and a stride of 0 shares one matrix among products. Weights [N, K] are passed as
/// `weights.transpose(0, 1)`. A batch takes no norm, `low_rank`, `swiglu` or `heads`.
///
///     a and b                      summed in           out
///     any of fp8, f16, bf16, f32   f32                 f16, bf16 or f32
///     f64                          f64                 f64
///     one integer dtype            32 bits or its own  any integer, f16, bf16 or f32; sums wrap
void gemm(const Stream& stream, const View& out, const View& a, const View& b,
          const Fusion& fusion = {}, const Options& options = {});

/// One product for each of G groups. i32 `offsets` [G] holds where each group ends along an axis of
/// size T. A group may be empty, and the host never reads them. The ranks say which axis is cut:
///
///     a           b           out
///     [T, K]      [G, K, N]   [T, N]      rows past the last offset become zeros
///     [G, M, K]   [K, T]      [M, T]      and so do such columns
///     [M, T]      [T, N]      [G, M, N]   the gradient of the first form's `b`
///
/// If offsets fall, or leave 0 to T, the next wait for the stream throws `KernelError`.
void gemm_grouped(const Stream& stream, const View& out, const View& a, const View& b,
                  const View& offsets, const Options& options = {});

/// How a code stands for a weight.
enum class Format : std::uint8_t {
  int4,  ///< `(code - zero) * scale` for codes from 0 to 15, as in AWQ and GPTQ.
  int8,  ///< `code * scale` for codes from -128 to 127.
  nf4,   ///< `kNf4Values[code] * scale`, as in QLoRA.
  // GGUF's types, whose scales lie in the rows of codes.
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q4_k,
  q5_k,
  q6_k,
};

/// The enumerator's name.
std::string_view to_string(Format format);
/// The inverse of `to_string`. Throws `ValueError` for any other text.
Format parse_format(std::string_view name);

/// The quantiles of the normal distribution that bitsandbytes uses.
inline constexpr std::array<float, 16> kNf4Values{-1.0F,
                                                  -0.6961928009986877F,
                                                  -0.5250730514526367F,
                                                  -0.39491748809814453F,
                                                  -0.28444138169288635F,
                                                  -0.18477343022823334F,
                                                  -0.09105003625154495F,
                                                  0.0F,
                                                  0.07958029955625534F,
                                                  0.16093020141124725F,
                                                  0.24611230194568634F,
                                                  0.33791524171829224F,
                                                  0.44070982933044434F,
                                                  0.5626170039176941F,
                                                  0.7229568362236023F,
                                                  1.0F};

/// Weights [N, K]. Each row is cut into groups that share a scale: a multiple of 32 weights.
struct QuantizedWeights {
  Format format = Format::int4;
  /// u16 [N, `packed_row_size`], from `pack_codes` or `pack_blocks`. Its rows are contiguous and
  /// start at multiples of 16 bytes.
  View codes;
  /// f32, f16 or bf16 [N, groups]; undefined for GGUF's types.
  View scales;
  /// u8 [N, groups], for int4 alone. Their low four bits count.
  View zeros;
};

/// The u16 in a packed row of `k` weights: `k / 4` for int4 and NF4, `k / 2` for int8, and for
/// GGUF's types a few percent more than in a file. Throws `ValueError` unless such a row is whole
/// blocks.
std::int64_t packed_row_size(Format format, std::int64_t k);

/// Packs `codes` [N, K], which are i8 for int8 and else u8 whose low four bits count. K is a
/// multiple of 32. Lane `i` of each 16 bytes holds codes `i`, `i + 8` and so on, the first lowest.
void pack_codes(const Stream& stream, const View& packed, const View& codes, Format format);

/// Packs u8 `blocks` [N, bytes], which are rows of one of GGUF's types as a file holds them. No
/// weight changes.
void pack_blocks(const Stream& stream, const View& packed, const View& blocks, Format format);

/// Writes the weights to f32, f16 or bf16 `out` [N, K].
void dequantize(const Stream& stream, const View& out, const QuantizedWeights& weights);

/// `gemm` of f32, f16 or bf16 `a` [M, K] by the weights, transposed. Each weight is computed in
/// f32, and may then be rounded to the dtype of `a`.
void gemm_quantized(const Stream& stream, const View& out, const View& a,
                    const QuantizedWeights& weights, const Fusion& fusion = {},
                    const Options& options = {});

/// `y = alpha * a * x + beta * y`, for `a` [M, N] and the dtypes of `gemm`.
void gemv(const Stream& stream, const View& y, const View& a, const View& x, double alpha = 1,
          double beta = 0);

// These four take vectors of f16, bf16 or f32, and compute in f32; or all of f64. A sum is the same
// in every run on one device. Its `out` has no axes.

/// `out = sum(x * y)`.
void dot(const Stream& stream, const View& out, const View& x, const View& y);
/// `out = sqrt(sum(x * x))`, with no overflow or underflow in the squares.
void nrm2(const Stream& stream, const View& out, const View& x);
/// `y += alpha * x`.
void axpy(const Stream& stream, const View& y, double alpha, const View& x);
/// `x *= alpha`.
void scal(const Stream& stream, const View& x, double alpha);

struct Triangle {
  bool upper = false;
  /// Takes the diagonal as ones, without reading it.
  bool unitriangular = false;
};

/// Replaces each matrix of `x` [..., N, R] by the solution of `a * solution = x`, reading only that
/// triangle of `a` [..., N, N]. Both hold f32, or both f64. For `solution * a = x`, transpose both
/// and name the other triangle. A zero on the diagonal gives infinities or NaN.
void trsm(const Stream& stream, const View& x, const View& a, const Triangle& triangle);

}  // namespace heddle::blas
