// The public IR, with what only Heddle's own passes know of its operations.
#pragma once

#include <heddle/ir/kernel.h>

#include "ir/operations.h"
