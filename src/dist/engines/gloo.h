// Collectives on host memory, through Gloo.
#pragma once

#include "dist/engines/transfer.h"

namespace gloo {
class Context;
}

namespace heddle::dist {

class GlooEngine {
 public:
  /// Connects to the other members, which are in the same `call`, from that address of this host.
  GlooEngine(const Membership& membership, const Call& call, const std::string& host);

  /// Returns once this rank's part is done, and for one thread at a time. It throws Gloo's errors.
  void run(const Transfer& transfer);

 private:
  std::shared_ptr<gloo::Context> context_;
  std::uint32_t next_tag_ = 0;
};

}  // namespace heddle::dist
