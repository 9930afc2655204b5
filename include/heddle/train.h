// What surrounds a training loop.
#pragma once

#include <heddle/train/checkpointer.h>
#include <heddle/train/progress.h>
