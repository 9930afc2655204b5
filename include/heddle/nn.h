// Modules: layers that own their parameters, under PyTorch's names. They start as PyTorch's do.
#pragma once

#include <heddle/nn/compressed.h>
#include <heddle/nn/containers.h>
#include <heddle/nn/convolution.h>
#include <heddle/nn/experts.h>
#include <heddle/nn/fake_quantize.h>
#include <heddle/nn/hyper.h>
#include <heddle/nn/init.h>
#include <heddle/nn/layers.h>
#include <heddle/nn/module.h>
#include <heddle/nn/norms.h>
#include <heddle/nn/transformer.h>
