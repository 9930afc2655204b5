// A stand-in for the HIP runtime, with a gfx90a, a gfx942 and a gfx1100. Work runs on the host, as
// late as it may, so that a missing wait shows.
#pragma once

#include <hip/hip_runtime_api.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "drivers/hip/stand_in/support.h"

namespace stand_in {

inline constexpr std::array kArchitectures{"gfx90a", "gfx942", "gfx1100"};
inline constexpr std::size_t kDeviceBytes = std::size_t{4} << 30;
inline constexpr std::array kMostBlocks{INT32_MAX, 65536, 65536};
inline constexpr int kPinned = -1;  ///< In place of a device.

inline thread_local int current_device = 0;
inline thread_local hipError_t last_error = hipSuccess;

/// The live objects of one kind. No handle is ever used twice.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    all.emplace(handle, std::make_shared<Object>(std::move(object)));
    return handle;
  }
  const std::shared_ptr<Object>& at(Handle handle) const {
    require(all.contains(handle), "a handle is unknown, or was destroyed");
    return all.at(handle);
  }
  /// Queued work holds a reference to what it uses.
  hipError_t destroy_unused(Handle handle) {
    require(at(handle).use_count() == 1, "something was destroyed before the work that uses it");
    all.erase(handle);
    return hipSuccess;
  }

  std::map<Handle, std::shared_ptr<Object>> all;

 private:
  std::uintptr_t next_ = 0;
};

using Work = std::function<void()>;

struct Graph {
  int device;
  std::vector<Work> nodes;
};

struct Stream {
  void enqueue(Work work);
  /// Runs work until that much has ended.
  void run_to(std::size_t position);
  std::size_t end() const { return ended + queue.size(); }

  int device;
  std::deque<Work> queue;
  std::size_t ended = 0;
  std::optional<Graph> capture;
  bool destroyed = false;
};

struct Allocation {
  int device;
  std::size_t bytes;
};

struct State {
  std::recursive_mutex mutex;
  Handles<hipStream_t, Stream> streams;
  std::map<const char*, Allocation, std::greater<>> allocations;
  std::map<std::string, hipError_t, std::less<>> planted;  ///< See `stand_in_fail_next`.
};
State& state();

/// The stream, which must be of the current device.
Stream& own_stream(hipStream_t stream);
/// Adds to a graph, which must be one chain.
hipError_t add_node(hipGraphNode_t* node, hipGraph_t graph, const hipGraphNode_t* dependencies,
                    std::size_t count, Work work);
/// The allocation that holds those bytes, if one does.
const Allocation* find_allocation(const void* start, std::size_t bytes);
/// Ends the process unless they are of that device.
void require_memory(const void* start, std::size_t bytes, int device);

/// Runs the body of an entry point under the lock, and notes its failure as HIP does.
hipError_t enter(std::string_view function, const std::function<hipError_t()>& body);

}  // namespace stand_in
