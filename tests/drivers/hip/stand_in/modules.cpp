// Loading and launching. As in HIP, the code object says how arguments are packed.
#include <dlfcn.h>

#include <cstring>

#include "drivers/hip/stand_in/state.h"
#include "drivers/hip/stand_in/threads.h"
#include "support/code_object.h"

namespace stand_in {
namespace {

struct Module {
  int device;
  std::string name;
  int wave_size;
  std::int64_t block_threads;
  std::vector<std::int64_t> offsets;
  std::vector<std::string> kinds;
  std::int64_t argument_bytes;
  const Kernel* kernel;
};

auto& modules = *new Handles<hipModule_t, Module>;

/// The library stays loaded, so that no later one can be taken for it.
const Kernel* load_library(std::string_view bytes) {
  const TemporaryFile file(bytes);
  void* library = dlopen(file.path().c_str(), RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, dlerror());
  return static_cast<const Kernel*>(dlsym(library, "stand_in_kernel"));
}

void run_packed(const Module& module, Dispatch dispatch, const std::string& packed) {
  for (int i = 0; i < module.kernel->argument_count; ++i) {
    dispatch.arguments.push_back(&packed.at(module.offsets[i]));
    if (module.kinds[i] != "global_buffer") continue;
    const void* pointer = nullptr;
    std::memcpy(static_cast<void*>(&pointer), dispatch.arguments.back(), sizeof pointer);
    // An empty buffer may be at the end of an allocation, and so at the start of another's.
    require(pointer == nullptr || find_allocation(pointer, 0) != nullptr,
            "a kernel's buffer is not allocated");
  }
  run(dispatch);
}

/// Empty for a launch that is past the limits.
Work prepare(const hipKernelNodeParams& launch) {
  const std::shared_ptr<Module>& module = modules.at(static_cast<hipModule_t>(launch.func));
  const dim3 grid = launch.gridDim;
  const dim3 block = launch.blockDim;
  const Dispatch dispatch{module->kernel,
                          {grid.x, grid.y, grid.z},
                          {block.x, block.y, block.z},
                          launch.sharedMemBytes,
                          module->wave_size};
  require(module->device == current_device, "a kernel is of another device");
  require(launch.extra == nullptr, "it takes only kernelParams");
  require(std::cmp_equal(block.x * block.y * block.z, module->block_threads),
          "a block is not of the size that its kernel was compiled for");
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t blocks = dispatch.grid.at(axis);
    if (blocks == 0 || blocks > kMostBlocks.at(axis) ||
        blocks * dispatch.block.at(axis) > UINT32_MAX)
      return nullptr;
  }
  if (launch.sharedMemBytes > kSharedBytes) return nullptr;
  std::string packed(module->argument_bytes, '\0');
  for (int i = 0; i < module->kernel->argument_count; ++i)
    std::memcpy(&packed.at(module->offsets[i]), launch.kernelParams[i],
                module->kernel->argument_bytes[i]);
  return [=] { run_packed(*module, dispatch, packed); };
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return enter(__func__, [&] {
    ImageHeader header{};
    std::memcpy(&header, image, sizeof header);
    if (header.magic != ImageHeader{}.magic) return hipErrorInvalidImage;
    const char* start = static_cast<const char*>(image) + sizeof header;
    const heddle::test::CodeObject code({start, header.code_object_bytes});
    if (!code.text("amdhsa.target").ends_with(kArchitectures.at(current_device)))
      return hipErrorNoBinaryForGpu;
    const Module loaded{current_device,
                        code.text(".name"),
                        static_cast<int>(code.number(".wavefront_size")),
                        code.number(".max_flat_workgroup_size"),
                        code.numbers(".offset"),
                        code.texts(".value_kind"),
                        code.number(".kernarg_segment_size"),
                        load_library({start + header.code_object_bytes, header.library_bytes})};
    const std::vector<std::int64_t> sizes = code.numbers(".size");
    for (int i = 0; i < loaded.kernel->argument_count; ++i) {
      require(std::cmp_equal(sizes.at(i), loaded.kernel->argument_bytes[i]),
              "an argument has another size on the GPU than on the host");
    }
    require(code.number(".group_segment_fixed_size") == 0, "it has only dynamic shared memory");
    *module = modules.add(loaded);
    return hipSuccess;
  });
}

hipError_t hipModuleUnload(hipModule_t module) {
  return enter(__func__, [&] { return modules.destroy_unused(module); });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* kname) {
  return enter(__func__, [&] {
    *function = reinterpret_cast<hipFunction_t>(module);
    return modules.at(module)->name == kname ? hipSuccess : hipErrorNotFound;
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned gridDimX, unsigned gridDimY,
                                 unsigned gridDimZ, unsigned blockDimX, unsigned blockDimY,
                                 unsigned blockDimZ, unsigned sharedMemBytes, hipStream_t stream,
                                 void** kernelParams, void** extra) {
  return enter(__func__, [&] {
    Work work = prepare({{blockDimX, blockDimY, blockDimZ},
                         extra,
                         f,
                         {gridDimX, gridDimY, gridDimZ},
                         kernelParams,
                         sharedMemBytes});
    if (!work) return hipErrorInvalidValue;
    own_stream(stream).enqueue(std::move(work));
    return hipSuccess;
  });
}

hipError_t hipGraphAddKernelNode(hipGraphNode_t* pGraphNode, hipGraph_t graph,
                                 const hipGraphNode_t* pDependencies, size_t numDependencies,
                                 const hipKernelNodeParams* pNodeParams) {
  return enter(__func__, [&] {
    Work work = prepare(*pNodeParams);
    if (!work) return hipErrorInvalidValue;
    return add_node(pGraphNode, graph, pDependencies, numDependencies, std::move(work));
  });
}
