// Devices, streams, events, buffers and graphs; the memory guard, the kernel cache, the autotuner
// and the profiler. Handles are cheap, copies share them, and all may be used from several threads.
#pragma once

#include <heddle/ir.h>
#include <heddle/runtime/autotune.h>
#include <heddle/runtime/buffer.h>
#include <heddle/runtime/device.h>
#include <heddle/runtime/graph.h>
#include <heddle/runtime/kernel_cache.h>
#include <heddle/runtime/memory_guard.h>
#include <heddle/runtime/profiler.h>
#include <heddle/runtime/stream.h>
