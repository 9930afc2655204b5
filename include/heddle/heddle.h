// All of Heddle. A layer's own header compiles faster.
#pragma once

#include <heddle/base.h>
#include <heddle/data.h>
#include <heddle/dist.h>
#include <heddle/io.h>
#include <heddle/ir.h>
#include <heddle/kernel.h>
#include <heddle/libs.h>
#include <heddle/llm.h>
#include <heddle/nn.h>
#include <heddle/optim.h>
#include <heddle/runtime.h>
#include <heddle/tensor.h>
#include <heddle/train.h>
