// Modules: layers that own their parameters, under PyTorch's names.
#pragma once

#include <heddle/nn/layers.h>
#include <heddle/nn/module.h>
