#pragma once

#include <string>

namespace heddle::runtime::cache {

/// Of a process's threads, one at a time holds the claim on a key. So those that need the same code
/// for different kernels or devices wait for one compilation, and no other thread waits at all.
class Claim {
 public:
  explicit Claim(const std::string& key);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

 private:
  std::string name_;
};

}  // namespace heddle::runtime::cache
