// Neural-network operators on views of buffers, with any strides. Each queues its work on the
// stream, waits for nothing, and throws `ValueError` where the arguments do not fit.
#pragma once

#include <heddle/dnn/attention.h>
#include <heddle/dnn/convolution.h>
#include <heddle/dnn/delta.h>
#include <heddle/dnn/experts.h>
#include <heddle/dnn/layers.h>
#include <heddle/dnn/losses.h>
#include <heddle/dnn/pooling.h>
