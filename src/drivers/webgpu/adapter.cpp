#include "drivers/webgpu/adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <sstream>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"

namespace heddle::drivers::webgpu {
namespace {

constexpr std::uint32_t kNvidia = 0x10de;
constexpr std::uint32_t kAmd = 0x1002;

struct FoundAdapter {
  WGPUAdapter handle;
  WGPUAdapterType type;  // In the order of preference.
  std::uint32_t vendor;
  std::string description;
};

std::vector<FoundAdapter> find_adapters() {
  // Without this folder, Mesa's layer that sorts the adapters prints errors about Wayland.
  if (!setting("XDG_RUNTIME_DIR")) setenv("NODEVICE_SELECT", "1", 0);
  // The shaders count on Vulkan's rules for vectors and atomics.
  const WGPUInstanceExtras extras{
      .chain = {.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
      .backends = WGPUInstanceBackend_Vulkan,
      .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  // It and its adapters last until the process ends.
  WGPUInstance instance = api().CreateInstance(&descriptor);
  std::vector<WGPUAdapter> handles(api().InstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!handles.empty()) api().InstanceEnumerateAdapters(instance, nullptr, handles.data());
  std::vector<FoundAdapter> found;
  for (WGPUAdapter handle : handles) {
    WGPUAdapterInfo info{};
    api().AdapterGetInfo(handle, &info);
    found.push_back({handle, info.adapterType, info.vendorID,
                     fmt::format("{}, {}{}", text_of(info.device), text_of(info.description),
                                 info.adapterType == WGPUAdapterType_CPU ? ", software" : "")});
    api().AdapterInfoFreeMembers(info);
  }
  // NVIDIA's has its handlers before any device opens.
  if (std::ranges::count(found, kNvidia, &FoundAdapter::vendor) > 0)
    keep_children_from_exit_handlers();
  std::ranges::stable_sort(found, {}, [](const FoundAdapter& each) {
    return std::pair(each.type == WGPUAdapterType_CPU, each.type);
  });
  return found;
}

const std::vector<FoundAdapter>& adapters() {
  static const auto* const found = new std::vector(find_adapters());
  return *found;
}

std::set<std::string> hidden_features() {
  constexpr const char* kSetting = "HEDDLE_WEBGPU_DISABLE";
  constexpr std::array kKnown{"f16", "i64", "f64", "division", "subgroups", "timestamps", "limits"};
  std::string text = setting(kSetting).value_or("");
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::set<std::string> hidden;
  for (std::string word; words >> word; hidden.insert(word)) {
    HEDDLE_REQUIRE(std::ranges::count(kKnown, word) == 1, "{}: {:?} is not one of {}", kSetting,
                   word.substr(0, 40), fmt::join(kKnown, ", "));
  }
  return hidden;
}

/// The narrowest subgroup that a vendor's compiler may choose for a shader. WebGPU does not say.
int least_subgroup(std::uint32_t vendor) { return vendor == kNvidia || vendor == kAmd ? 32 : 8; }

/// What every adapter has.
void lower_to_least(WGPULimits& limits) {
  const Target least = codegen::wgsl_target();
  limits.maxStorageBuffersPerShaderStage = least.max_buffers + 2;
  limits.maxComputeInvocationsPerWorkgroup = least.max_block_threads;
  limits.maxComputeWorkgroupStorageSize = least.shared_bytes;
  limits.maxStorageBufferBindingSize = 128 << 20;
  limits.minStorageBufferOffsetAlignment = 256;
  limits.maxComputeWorkgroupsPerDimension = 65535;
}

}  // namespace

int count_adapters() {
  if (adapters().empty()) {
    fail<DeviceError>(
        "webgpu: no Vulkan adapter was found; install the GPU's Vulkan driver, or Mesa's lavapipe");
  }
  return static_cast<int>(adapters().size());
}

Adapter::Adapter(int ordinal) {
  const std::set<std::string> hidden = hidden_features();
  const FoundAdapter& found = adapters().at(ordinal);
  description = found.description;
  type = found.type;
  api().AdapterGetLimits(found.handle, &limits);
  if (hidden.contains("limits")) lower_to_least(limits);

  std::vector<WGPUFeatureName> features;
  const auto take = [&](const char* name, auto... needed) {
    if (hidden.contains(name) ||
        !(api().AdapterHasFeature(found.handle, static_cast<WGPUFeatureName>(needed)) && ...)) {
      return false;
    }
    (features.push_back(static_cast<WGPUFeatureName>(needed)), ...);
    return true;
  };
  claimed.f16 = !hidden.contains("f16");  // Only conversions are needed, which WGSL always has.
  claimed.fma32 = claimed.fma64 = true;
  claimed.divide32 = claimed.divide64 = !hidden.contains("division");
  claimed.i64 = take("i64", WGPUNativeFeature_ShaderInt64);
  claimed.f64 = take("f64", WGPUNativeFeature_ShaderF64);
  if (take("subgroups", WGPUNativeFeature_Subgroup, WGPUNativeFeature_SubgroupBarrier))
    claimed.subgroup_size = least_subgroup(found.vendor);
  has_timestamps = take("timestamps", WGPUFeatureName_TimestampQuery,
                        WGPUNativeFeature_TimestampQueryInsideEncoders);

  const WGPUDeviceDescriptor descriptor{
      .requiredFeatureCount = features.size(),
      .requiredFeatures = features.data(),
      .requiredLimits = &limits,
      // The default ends the process. The queue learns of a loss from its next call.
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous,
                                 .callback = [](const WGPUDevice*, WGPUDeviceLostReason,
                                                WGPUStringView, void*, void*) {}},
      .uncapturedErrorCallbackInfo = error_listener()};
  // wgpu-native answers before it returns.
  struct Answer {
    WGPUDevice device = nullptr;
    std::string message;
  } answer;
  const auto take_answer = [](WGPURequestDeviceStatus, WGPUDevice made, WGPUStringView message,
                              void* into,
                              void*) { *static_cast<Answer*>(into) = {made, text_of(message)}; };
  api().AdapterRequestDevice(
      found.handle, &descriptor,
      {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = take_answer, .userdata1 = &answer});
  if (answer.device == nullptr)
    fail<DeviceError>("webgpu: cannot open {}: {}", description, answer.message);
  device.reset(answer.device);
}

OwnedBuffer Adapter::create_buffer(std::int64_t bytes, WGPUBufferUsage usage) const {
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = static_cast<std::uint64_t>(bytes)};
  OwnedBuffer buffer;
  checked("allocate", [&] { buffer.reset(api().DeviceCreateBuffer(device.get(), &descriptor)); });
  return buffer;
}

Pipeline Adapter::compile(const std::string& name, codegen::WgslProgram program) const {
  std::vector<WGPUBindGroupLayoutEntry> entries;
  const auto add = [&](WGPUBufferBindingType binding) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .visibility = WGPUShaderStage_Compute,
                       .buffer = {.type = binding}});
  };
  add(WGPUBufferBindingType_Uniform);
  for (const auto& buffer : program.bindings)
    add(buffer.writable ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage);
  if (program.uses_status) add(WGPUBufferBindingType_Storage);

  const std::string source = std::exchange(program.source, {});
  Pipeline pipeline{std::move(program)};
  checked("compile kernel " + name, [&] {
    const WGPUShaderSourceWGSL text{{.sType = WGPUSType_ShaderSourceWGSL}, view_of(source)};
    const WGPUShaderModuleDescriptor of_module{.nextInChain = &text.chain};
    const Owned<WGPUShaderModule, &Api::ShaderModuleRelease> module(
        api().DeviceCreateShaderModule(device.get(), &of_module));
    const WGPUBindGroupLayoutDescriptor of_group{.entryCount = entries.size(),
                                                 .entries = entries.data()};
    WGPUBindGroupLayout group = api().DeviceCreateBindGroupLayout(device.get(), &of_group);
    pipeline.layout.reset(group);
    const WGPUPipelineLayoutDescriptor of_layout{.bindGroupLayoutCount = 1,
                                                 .bindGroupLayouts = &group};
    const Owned<WGPUPipelineLayout, &Api::PipelineLayoutRelease> layout(
        api().DeviceCreatePipelineLayout(device.get(), &of_layout));
    const WGPUComputePipelineDescriptor of_pipeline{
        .layout = layout.get(), .compute = {.module = module.get(), .entryPoint = view_of("main")}};
    pipeline.handle.reset(api().DeviceCreateComputePipeline(device.get(), &of_pipeline));
  });
  return pipeline;
}

}  // namespace heddle::drivers::webgpu
