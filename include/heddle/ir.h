// What users see of the IR: value types, and what a device can do.
#pragma once

#include <heddle/base.h>
#include <heddle/ir/target.h>
#include <heddle/ir/type.h>
