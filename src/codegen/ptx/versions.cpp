// Which version of PTX brought each architecture and instruction, and which CUDA release reads it.
#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "codegen/ptx.h"

namespace heddle::codegen {
namespace {

struct Introduction {
  int number;
  PtxVersion version;
};

// By CUDA release. The first has the cache hint of streaming loads.
constexpr auto kReleases = std::to_array<Introduction>({{11040, {7, 4}},
                                                        {11050, {7, 5}},
                                                        {11060, {7, 6}},
                                                        {11070, {7, 7}},
                                                        {11080, {7, 8}},
                                                        {12000, {8, 0}},
                                                        {12010, {8, 1}},
                                                        {12020, {8, 2}},
                                                        {12030, {8, 3}},
                                                        {12040, {8, 4}},
                                                        {12050, {8, 5}},
                                                        {12070, {8, 6}},
                                                        {12080, {8, 7}},
                                                        {12090, {8, 8}},
                                                        {13000, {9, 0}}});
constexpr PtxVersion kOldest = kReleases.front().version;

// By compute capability.
constexpr auto kArchitectures = std::to_array<Introduction>({{75, kOldest},
                                                             {80, kOldest},
                                                             {86, kOldest},
                                                             {87, kOldest},
                                                             {89, {7, 8}},
                                                             {90, {8, 0}},
                                                             {100, {8, 6}},
                                                             {103, {8, 8}},
                                                             {110, {9, 0}},
                                                             {120, {8, 7}},
                                                             {121, {8, 8}}});

/// The last entry that is not past `number`.
template <std::size_t N>
std::optional<Introduction> latest(const std::array<Introduction, N>& table, int number) {
  const auto next = std::ranges::upper_bound(table, number, {}, &Introduction::number);
  return next == table.begin() ? std::nullopt : std::optional(*std::prev(next));
}

Introduction architecture_of(const Target& target) {
  const std::string& name = target.architecture;
  int capability = 0;
  if (name.starts_with("sm_")) std::from_chars(&name[3], name.data() + name.size(), capability);
  if (const auto known = latest(kArchitectures, capability)) return *known;
  fail<UnsupportedError>("cuda: direct PTX needs sm_75 or later, not {}; install NVRTC 12", name);
}

/// Every feature is as old as the first architecture that has it, but for `st.async` of clusters.
constexpr PtxVersion kClusterSend{8, 1};

}  // namespace

std::string to_string(PtxVersion version) {
  return fmt::format("{}.{}", version.major, version.minor);
}

std::optional<PtxVersion> parse_ptx_version(std::string_view text) {
  for (const Introduction& release : kReleases) {
    if (to_string(release.version) == text) return release.version;
  }
  return std::nullopt;
}

std::string known_ptx_versions() {
  std::string list;
  for (const Introduction& release : kReleases)
    list += (list.empty() ? "" : ", ") + to_string(release.version);
  return list;
}

PtxVersion newest_ptx_version(int cuda_release) {
  if (const auto release = latest(kReleases, cuda_release)) return release->version;
  fail<UnsupportedError>("cuda: CUDA {}.{} is too old for PTX {}; update the driver",
                         cuda_release / 1000, cuda_release % 1000 / 10, to_string(kOldest));
}

std::string ptx_architecture(const Target& target) {
  return fmt::format("sm_{}{}", ptx_capability(target), target.architecture == "sm_90a" ? "a" : "");
}

std::vector<int> ptx_capabilities() {
  std::vector<int> capabilities(kArchitectures.size());
  std::ranges::transform(kArchitectures, capabilities.begin(), &Introduction::number);
  return capabilities;
}

int ptx_capability(const Target& target) { return architecture_of(target).number; }

PtxVersion lowest_ptx_version(const Target& target) { return architecture_of(target).version; }

PtxVersion lowest_ptx_version(const ir::Kernel& kernel, const Target& target) {
  return std::max(lowest_ptx_version(target),
                  ir::contains(kernel.body, ir::Op::cluster_send) ? kClusterSend : kOldest);
}

Target restrict_to(PtxVersion version, Target target) {
  if (version < kClusterSend) target.set(Feature::clusters, false);
  return target;
}

}  // namespace heddle::codegen
