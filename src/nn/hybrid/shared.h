// What the modules of compressed attention share: checks, and RoPE.
#pragma once

#include <heddle/nn/compressed.h>

namespace heddle::nn {

inline constexpr std::int64_t kLargestRatio = 1 << 16;
inline constexpr std::int64_t kMostHeads = 1 << 14;

/// Throws `ValueError` unless it is from 1 to `most`.
void require_size(const char* name, const char* part, std::int64_t size,
                  std::int64_t most = 1 << 24);
/// The same for a head's size, its RoPE and its norm's epsilon.
void require_head(const char* name, const char* part, std::int64_t size, const Rotary& rotary,
                  double epsilon);
/// Throws unless `x` is [batch, tokens, width].
void require_tokens(const char* name, const Tensor& x, std::int64_t width);

// The kernels trust their shapes, and a module's tensors and children can be replaced.

void require_parameter(const char* name, const char* part, const Tensor& tensor,
                       const Shape& shape);
/// Throws unless `rows` [any, D] are keys for `queries` [T, H, D].
void require_rows(const Tensor& rows, const Tensor& queries);

/// The rows of `x` [batch, tokens, width], with zeros where any flat flags say that they are
/// padding.
Tensor token_rows(const Tensor& x, const Tensor& valid);
/// f32 [rows, heads].
Tensor index_weights(const Layer& projection, const Tensor& x, std::int64_t heads,
                     std::int64_t head_size);

/// Gives the module a buffer of the frequencies. It holds their bits, so that `to` cannot round
/// them.
void add_frequencies(Module& module, const Rotary& rotary, const ModuleOptions& options);
/// As `rotary_angles` gives them, for such a module.
Tensor angles_at(const Module& module, const Rotary& rotary, const Tensor& positions);

}  // namespace heddle::nn
