// Element types, shapes and errors.
#pragma once

#include <heddle/base/dtype.h>
#include <heddle/base/error.h>
#include <heddle/base/shape.h>
#include <heddle/base/small_vector.h>
