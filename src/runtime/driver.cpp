#include "runtime/driver.h"

#include "base/fail.h"

namespace heddle::runtime {

std::unique_ptr<DriverMemory> Driver::adopt(void* /*address*/, std::int64_t /*bytes*/) {
  fail<UnsupportedError>("adopt: a {} device cannot use foreign memory; upload a copy",
                         target().backend);
}

std::unique_ptr<DriverGraph> Driver::instantiate(std::span<const Command> /*commands*/) {
  return nullptr;
}

void Driver::replay(DriverStream& /*stream*/, DriverGraph& /*graph*/) {
  fail<InternalError>("replay: the {} driver made a graph that it cannot run", target().backend);
}

}  // namespace heddle::runtime
