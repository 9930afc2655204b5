// A template comes with a downloaded model, so it may not hang or exhaust its host.
#pragma once

#include <cstddef>

namespace heddle::llm::jinja {

constexpr std::size_t kMaxSourceBytes = 1 << 20;
/// Of blocks and brackets in the source, and of lists and dicts in a value.
constexpr int kMaxNesting = 128;
/// Of a syntax tree, where a chain of n operators is n deep, and of evaluation through macros.
constexpr int kMaxDepth = 512;
/// Of the output, and of any one value with all that it holds.
constexpr std::size_t kMaxValueBytes = 64 << 20;
constexpr std::size_t kMaxSteps = 20'000'000;
/// The bytes that one rendering may copy or scan.
constexpr std::size_t kMaxWorkBytes = std::size_t{2} << 30;
/// As in Jinja's sandbox.
constexpr std::size_t kMaxRange = 100'000;

}  // namespace heddle::llm::jinja
