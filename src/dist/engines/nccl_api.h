// The part of NCCL that we use, declared here so that building needs none. A test holds every
// declaration against nccl.h.
#pragma once

#include <array>
#include <cstddef>

namespace heddle::dist::nccl {

using Communicator = struct OpaqueCommunicator*;
using StreamHandle = struct OpaqueStream*;

// X(our name, the name in nccl.h, value)
#define HEDDLE_NCCL_CONSTANTS(X)    \
  X(kSuccess, ncclSuccess, 0)       \
  X(kInProgress, ncclInProgress, 7) \
  X(kSum, ncclSum, 0)               \
  X(kProd, ncclProd, 1)             \
  X(kMax, ncclMax, 2)               \
  X(kMin, ncclMin, 3)               \
  X(kMean, ncclAvg, 4)              \
  X(kI8, ncclInt8, 0)               \
  X(kU8, ncclUint8, 1)              \
  X(kI32, ncclInt32, 2)             \
  X(kU32, ncclUint32, 3)            \
  X(kI64, ncclInt64, 4)             \
  X(kU64, ncclUint64, 5)            \
  X(kF16, ncclFloat16, 6)           \
  X(kF32, ncclFloat32, 7)           \
  X(kF64, ncclFloat64, 8)           \
  X(kBf16, ncclBfloat16, 9)

#define HEDDLE_DECLARE(name, theirs, value) inline constexpr int name = value;
HEDDLE_NCCL_CONSTANTS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE

struct UniqueId {
  std::array<char, 128> bytes;
};

/// As NCCL 2.14 had it. Later versions read as much as `size` says.
struct Config {
  static constexpr int kUndefined = -2147483647 - 1;

  std::size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int blocking = kUndefined;
  int cluster_size = kUndefined;  // It lies in what was padding then.
};

// X(our name, the name in nccl.h, result, parameters...)
#define HEDDLE_NCCL_FUNCTIONS(X)                                                             \
  X(error_text, ncclGetErrorString, const char*, int)                                        \
  X(last_error, ncclGetLastError, const char*, Communicator)                                 \
  X(make_id, ncclGetUniqueId, int, UniqueId*)                                                \
  X(join, ncclCommInitRankConfig, int, Communicator*, int, UniqueId, int, Config*)           \
  X(status, ncclCommGetAsyncError, int, Communicator, int*)                                  \
  X(abort, ncclCommAbort, int, Communicator)                                                 \
  X(begin_batch, ncclGroupStart, int)                                                        \
  X(end_batch, ncclGroupEnd, int)                                                            \
  X(broadcast, ncclBroadcast, int, const void*, void*, std::size_t, int, int, Communicator,  \
    StreamHandle)                                                                            \
  X(all_reduce, ncclAllReduce, int, const void*, void*, std::size_t, int, int, Communicator, \
    StreamHandle)                                                                            \
  X(reduce, ncclReduce, int, const void*, void*, std::size_t, int, int, int, Communicator,   \
    StreamHandle)                                                                            \
  X(all_gather, ncclAllGather, int, const void*, void*, std::size_t, int, Communicator,      \
    StreamHandle)                                                                            \
  X(reduce_scatter, ncclReduceScatter, int, const void*, void*, std::size_t, int, int,       \
    Communicator, StreamHandle)                                                              \
  X(send, ncclSend, int, const void*, std::size_t, int, int, Communicator, StreamHandle)     \
  X(recv, ncclRecv, int, void*, std::size_t, int, int, Communicator, StreamHandle)

struct Api {
#define HEDDLE_DECLARE(name, theirs, Result, ...) Result (*name)(__VA_ARGS__);
  HEDDLE_NCCL_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
};

/// Loads it at first use. Throws `DeviceError` where that fails.
const Api& api();

}  // namespace heddle::dist::nccl
