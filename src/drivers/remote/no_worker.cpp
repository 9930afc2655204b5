// `Worker` in a build without the remote back end.
#include <heddle/runtime/worker.h>

#include "base/fail.h"

namespace heddle {

class Worker::State {
 public:
  std::vector<Device> devices;
};

Worker::Worker(WorkerOptions /*options*/) {
  fail<UnsupportedError>("worker: this build was configured without it (see HEDDLE_WITH_REMOTE)");
}

Worker::~Worker() = default;

int Worker::port() const { return 0; }
std::string Worker::address() const { return {}; }
const std::vector<Device>& Worker::devices() const { return state_->devices; }
WorkerStats Worker::stats() const { return {}; }

}  // namespace heddle
