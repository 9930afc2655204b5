// What the stand-in's compiler, its runtime and the kernels that it builds agree on. It includes
// nothing, so that those kernels compile quickly.
#pragma once

namespace stand_in {

inline constexpr int kSharedBytes = 64 << 10;

/// What the compiler gives: this, AMD's code object, and then a shared library for the host.
struct ImageHeader {
  unsigned long magic = 0x6e692d646e617473;
  unsigned long code_object_bytes;
  unsigned long library_bytes;
};

/// What one lane offers to its wave.
struct Offer {
  bool present;
  alignas(4) unsigned char bytes[64];
};

/// The running thread, and the services that it may call.
struct Machine {
  unsigned thread[3];
  unsigned block[3];
  int lane;
  int wave_size;
  /// Waits for the thread's wave, and gives an offer for each lane. Every lane must name the same
  /// `instruction`.
  const Offer* (*exchange)(const char* instruction, const void* bytes, int size);
  void (*barrier)();
  /// Lets other waves run, which a loop around an atomic may be waiting for.
  void (*yield)();
  void (*fail)(const char* problem);
};

/// Each library exports one, as `stand_in_kernel`.
struct Kernel {
  void (*run)(const void* const* arguments);
  int argument_count;
  const unsigned long* argument_bytes;
  Machine** machine;
  unsigned char* shared;
};

}  // namespace stand_in
