// wgpu-native's functions, loaded at run time, and its errors as exceptions.
#pragma once

#include <wgpu.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

// Each without its prefix `wgpu`.
// clang-format off
#define HEDDLE_WGPU_FUNCTIONS(F)                                                                   \
  F(GetVersion) F(CreateInstance) F(InstanceEnumerateAdapters) F(AdapterGetInfo)                   \
  F(AdapterInfoFreeMembers) F(AdapterGetLimits) F(AdapterHasFeature) F(AdapterRequestDevice)       \
  F(DeviceGetQueue) F(DevicePoll) F(DeviceRelease) F(DeviceCreateBuffer) F(BufferMapAsync)         \
  F(BufferGetConstMappedRange) F(BufferUnmap) F(BufferRelease) F(DeviceCreateShaderModule)         \
  F(ShaderModuleRelease) F(DeviceCreateBindGroupLayout) F(BindGroupLayoutRelease)                  \
  F(DeviceCreatePipelineLayout) F(PipelineLayoutRelease) F(DeviceCreateComputePipeline)            \
  F(ComputePipelineRelease) F(DeviceCreateBindGroup) F(BindGroupRelease) F(DeviceCreateQuerySet)   \
  F(QuerySetRelease) F(DeviceCreateCommandEncoder) F(CommandEncoderBeginComputePass)               \
  F(CommandEncoderCopyBufferToBuffer) F(CommandEncoderClearBuffer)                                 \
  F(CommandEncoderWriteTimestamp) F(CommandEncoderResolveQuerySet) F(CommandEncoderFinish)         \
  F(CommandEncoderRelease) F(CommandBufferRelease) F(ComputePassEncoderSetPipeline)                \
  F(ComputePassEncoderSetBindGroup) F(ComputePassEncoderDispatchWorkgroups)                        \
  F(ComputePassEncoderEnd) F(ComputePassEncoderRelease) F(QueueWriteBuffer)                        \
  F(QueueSubmitForIndex) F(QueueOnSubmittedWorkDone) F(QueueGetTimestampPeriod) F(QueueRelease)
// clang-format on

namespace heddle::drivers::webgpu {

struct Api {
#define HEDDLE_DECLARE(name) decltype(&wgpu##name) name;  // NOLINT(bugprone-macro-parentheses)
  HEDDLE_WGPU_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
};

/// Throws `DeviceError` where the library is absent, of another version than its headers, or
/// closed, as it is in a child of `fork`.
const Api& api();

/// For a process that is exiting. A Vulkan driver's exit handlers may unload its code, and a static
/// object that is older than the device is destroyed after them.
void close_api();
/// Ends the `exit` of a child of `fork` before it reaches the handlers that exist by now. A Vulkan
/// driver's may wait for threads that the child lacks, or free what it shares with its parent.
void keep_children_from_exit_handlers();
const Api* api_unless_closed();

template <auto Release>
struct Releaser {
  void operator()(auto* object) const {
    if (const Api* functions = api_unless_closed()) (functions->*Release)(object);
  }
};
/// A reference to an object. wgpu keeps its own for as long as queued work needs the object.
template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;
using OwnedBuffer = Owned<WGPUBuffer, &Api::BufferRelease>;

inline WGPUStringView view_of(std::string_view text) { return {text.data(), text.size()}; }
/// The text on one line.
std::string text_of(WGPUStringView view);

/// Runs `calls`, and throws `DeviceError` that names the action if wgpu refuses one of them;
/// `OutOfMemoryError` if that was for lack of memory.
void checked(std::string_view action, const std::function<void()>& calls);
/// What a device has to be made with for `checked` to hear of its errors.
WGPUUncapturedErrorCallbackInfo error_listener();

}  // namespace heddle::drivers::webgpu
