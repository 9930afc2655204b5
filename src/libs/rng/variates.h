// From Philox's words to numbers of a distribution, in f32 or f64.
//
// They use only operations that every device rounds correctly. No product feeds a sum except in an
// `fma`, as a compiler would be free to fuse it.
#pragma once

#include <heddle/rng.h>

#include "libs/checks.h"
#include "libs/family.h"

namespace heddle::rng {

using Words = std::array<kernel::Val<std::uint32_t>, 4>;

/// An f32 strictly between 0 and 1.
kernel::Value open_fraction(const kernel::Value& word);
/// Of a positive, normal number.
kernel::Value minus_log(const kernel::Value& x);

// Each gives four numbers of f32, or two of f64.
std::vector<kernel::Value> uniforms(const Words& words, DType dtype);
std::vector<kernel::Value> normals(const Words& words, DType dtype);
std::vector<kernel::Value> exponentials(const Words& words, DType dtype);

/// Checks the draw, and adds it.
libs::Arguments drawing(const libs::Checks& check, const Draw& draw, const View& out);
Philox philox_of(const libs::Inputs& inputs);

/// Throws `ValueError` unless the dtype holds every whole number from `low` to `high`.
void require_whole_numbers(std::string_view name, DType dtype, std::int64_t low, std::int64_t high);

/// `dnn::dropout`, whose arrays have been checked.
void drop(const libs::Checks& check, const Stream& stream, const View& out, const View& x,
          const Draw& draw, double probability);

}  // namespace heddle::rng
