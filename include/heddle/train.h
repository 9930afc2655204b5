// What surrounds a training loop.
#pragma once

#include <heddle/train/checkpointer.h>
#include <heddle/train/data_parallel.h>
#include <heddle/train/progress.h>
