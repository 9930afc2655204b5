#pragma once

namespace heddle {

/// Keeps a socket from this process's children, whether they run another program or only fork. One
/// that held it, such as a compiler or a data loader, would hide this process's death from the
/// peer. It must end before the socket closes.
class PrivateSocket {
 public:
  explicit PrivateSocket(int descriptor);
  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

 private:
  int descriptor_;
};

}  // namespace heddle
