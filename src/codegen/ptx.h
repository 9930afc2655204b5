// The direct PTX compiler: from the IR to text that NVIDIA's driver loads with no toolkit.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/kernel.h"

namespace heddle::codegen {

/// A version of PTX's instruction set.
struct PtxVersion {
  int major;
  int minor;

  friend auto operator<=>(const PtxVersion&, const PtxVersion&) = default;
};

/// Such as "8.4".
std::string to_string(PtxVersion version);
/// The inverse of `to_string`, for the versions that `ptx_source` writes. Else nothing.
std::optional<PtxVersion> parse_ptx_version(std::string_view text);
/// Those versions, for a message.
std::string known_ptx_versions();

/// The newest of those versions that a CUDA release reads; 12040 stands for CUDA 12.4.
PtxVersion newest_ptx_version(int cuda_release);

/// What PTX calls the target. A GPU that is newer than this code gets the last architecture before
/// it, whose code the driver carries forward. Throws `UnsupportedError` before sm_75.
std::string ptx_architecture(const Target& target);

/// The compute capabilities that PTX has a name for, such as 86 for sm_86, in order.
std::vector<int> ptx_capabilities();
/// That of a target; for one that is newer than this code, the last before it.
int ptx_capability(const Target& target);

/// The oldest version that has the target's architecture.
PtxVersion lowest_ptx_version(const Target& target);
/// The oldest version that has the kernel's instructions too.
PtxVersion lowest_ptx_version(const ir::Kernel& kernel, const Target& target);

/// The target without the features for which `version` lacks an instruction.
Target restrict_to(PtxVersion version, Target target);

/// PTX for an optimised kernel, with the symbol, parameters and shared memory of `cuda_source`.
/// The version is by default the lowest that serves; a lower one throws `UnsupportedError`.
std::string ptx_source(const ir::Kernel& kernel, const Target& target,
                       std::optional<PtxVersion> version = std::nullopt);

}  // namespace heddle::codegen
