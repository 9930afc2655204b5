#pragma once

#include "ir/emitter.h"

namespace heddle::codegen::cpu {

using ir::append;
using ir::Attributes;
using ir::bits_of;
using ir::kNoValue;
using ir::Op;
using ir::ValueId;
using ir::Values;

/// Writes a new body for a kernel of one thread. Parameters and shared arrays keep their ids.
class Emitter : private ir::Kernel, public ir::Emitter {
 public:
  explicit Emitter(const ir::Kernel& source)
      : Kernel{.name = source.name,
               .parameters = source.parameters,
               .shared = source.shared,
               .values = source.values},
        ir::Emitter(*this, body) {}

  using ir::Emitter::type;
  ir::Kernel finish() { return std::move(static_cast<ir::Kernel&>(*this)); }
};

}  // namespace heddle::codegen::cpu
