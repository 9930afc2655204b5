// File formats and the model hub.
#pragma once

#include <heddle/io/checkpoint.h>
#include <heddle/io/hub.h>
#include <heddle/io/matrix_market.h>
