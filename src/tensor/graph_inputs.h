// Holds a replay to the checks that its tensor calls would get if they were made again.
#pragma once

#include "tensor/record.h"

namespace heddle::tensors {

/// For a record that has just become part of the stream's capture.
void note_captured(const Stream& stream, const runtime::CaptureFate& capture, const Record& record);

}  // namespace heddle::tensors
