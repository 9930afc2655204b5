#include "runtime/cache/claim.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <set>

namespace heddle::runtime::cache {
namespace {

struct Claims {
  /// Never destroyed, as another thread may be compiling when the process exits.
  static Claims& instance() {
    static auto& claims = *new Claims;
    return claims;
  }

  std::mutex mutex;
  std::condition_variable released;
  std::set<std::string> held;
};

}  // namespace

// With the process's number, as a forked child has the claims of threads that it does not have.
Claim::Claim(const std::string& key) : name_(key + std::to_string(getpid())) {
  Claims& claims = Claims::instance();
  std::unique_lock lock(claims.mutex);
  claims.released.wait(lock, [&] { return !claims.held.contains(name_); });
  claims.held.insert(name_);
}

Claim::~Claim() {
  Claims& claims = Claims::instance();
  const std::scoped_lock lock(claims.mutex);
  claims.held.erase(name_);
  claims.released.notify_all();
}

}  // namespace heddle::runtime::cache
