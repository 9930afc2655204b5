#include "base/private_socket.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace heddle {
namespace {

struct Sockets {
  /// Never destroyed, as a static worker may end after the exit handlers.
  static Sockets& instance() {
    static auto& sockets = *new Sockets;
    return sockets;
  }

  Sockets() {
    pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                   [] { instance().leave_to_parent(); });
  }

  /// The numbers stay taken, as the child's copies of their owners may still close them.
  void leave_to_parent() {
    const int blank = descriptors.empty() ? -1 : socket(AF_UNIX, SOCK_STREAM, 0);
    if (blank >= 0) {
      for (const int descriptor : descriptors) {
        dup2(blank, descriptor);
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
      }
      close(blank);
    }
    mutex.unlock();
  }

  std::mutex mutex;
  std::set<int> descriptors;
};

}  // namespace

PrivateSocket::PrivateSocket(int descriptor) : descriptor_(descriptor) {
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  Sockets& sockets = Sockets::instance();
  const std::lock_guard lock(sockets.mutex);
  sockets.descriptors.insert(descriptor);
}

PrivateSocket::~PrivateSocket() {
  Sockets& sockets = Sockets::instance();
  const std::lock_guard lock(sockets.mutex);
  sockets.descriptors.erase(descriptor_);
}

}  // namespace heddle
