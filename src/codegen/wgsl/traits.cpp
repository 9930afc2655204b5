// The traits as a part of a target, so that whatever is keyed by the target tells them apart.
#include <array>
#include <utility>

#include "codegen/wgsl.h"

namespace heddle::codegen {
namespace {

constexpr auto kTraitNames = std::to_array<std::pair<const char*, bool WgslTraits::*>>({
    {"+i64", &WgslTraits::i64},
    {"+f64", &WgslTraits::f64},
    {"+f16", &WgslTraits::f16},
    {"+fma32", &WgslTraits::fma32},
    {"+fma64", &WgslTraits::fma64},
    {"+divide32", &WgslTraits::divide32},
    {"+divide64", &WgslTraits::divide64},
    {"+flushes32", &WgslTraits::flushes32},
    {"+loop_limit", &WgslTraits::loop_limit},
});

}  // namespace

Target wgsl_target(const WgslTraits& traits) {
  Target target{.backend = "webgpu",
                .architecture = "wgsl",
                .subgroup_size = traits.subgroup_size,
                .max_block_threads = 256,
                .shared_bytes = 16 << 10,
                .max_buffers = 6};  // Of eight, as the log and the status may each need one.
  for (const auto& [name, trait] : kTraitNames) {
    if (traits.*trait) target.architecture += name;
  }
  return target;
}

WgslTraits wgsl_traits(const Target& target) {
  WgslTraits traits{.subgroup_size = target.subgroup_size};
  for (const auto& [name, trait] : kTraitNames)
    traits.*trait = target.architecture.find(name) != std::string::npos;
  return traits;
}

}  // namespace heddle::codegen
