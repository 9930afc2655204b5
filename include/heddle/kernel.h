// The kernel language. One rule teaches it: plain C++ runs while the kernel is built; `Val`, `Var`,
// `if_` and `range` describe device work.
#pragma once

#include <heddle/kernel/algorithms.h>
#include <heddle/kernel/atomics.h>
#include <heddle/kernel/bits.h>
#include <heddle/kernel/control.h>
#include <heddle/kernel/debug.h>
#include <heddle/kernel/functions.h>
#include <heddle/kernel/hopper.h>
#include <heddle/kernel/launch.h>
#include <heddle/kernel/math.h>
#include <heddle/kernel/matrix.h>
#include <heddle/kernel/memory.h>
#include <heddle/kernel/threads.h>
#include <heddle/kernel/tile.h>
#include <heddle/kernel/value.h>
#include <heddle/kernel/view.h>
#include <heddle/runtime.h>
