// Devices, streams, events, buffers and graphs. Each is a cheap handle that copies share, and each
// may be used from several threads.
#pragma once

#include <heddle/ir.h>
#include <heddle/runtime/buffer.h>
#include <heddle/runtime/device.h>
#include <heddle/runtime/graph.h>
#include <heddle/runtime/stream.h>
