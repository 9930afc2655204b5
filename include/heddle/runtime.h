// Devices, streams, events, buffers, graphs, the memory guard and the profiler. Each is a cheap
// handle that copies share, and each may be used from several threads.
#pragma once

#include <heddle/ir.h>
#include <heddle/runtime/buffer.h>
#include <heddle/runtime/device.h>
#include <heddle/runtime/graph.h>
#include <heddle/runtime/memory_guard.h>
#include <heddle/runtime/profiler.h>
#include <heddle/runtime/stream.h>
