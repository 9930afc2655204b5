// How much work the server has in hand, and whether it takes more.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "server/error.h"

namespace heddle::server {

class Admission {
 public:
  /// A request's places in the queue, which it gives back when it is dropped.
  class Ticket {
   public:
    explicit Ticket(Admission& admission) : admission_(admission) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { resize(0); }

    /// Throws `ApiError` where the queue has no room, or is closed to a request that is new.
    void resize(std::int64_t places) {
      const std::lock_guard lock(admission_.mutex_);
      if (admission_.is_closed_ && places_ == 0 && places > 0) throw stopping();
      if (admission_.length_ - places_ + places > admission_.limit_)
        throw ApiError(429, "the server's queue is full; try again soon", "", "queue_full");
      admission_.length_ += places - places_;
      places_ = places;
      if (admission_.length_ == 0) admission_.emptied_.notify_all();
    }

   private:
    Admission& admission_;
    std::int64_t places_ = 0;
  };

  explicit Admission(std::int64_t limit) : limit_(limit) {}

  static ApiError stopping() { return {503, "the server is stopping", "", "server_stopping"}; }

  std::int64_t length() const {
    const std::lock_guard lock(mutex_);
    return length_;
  }

  bool is_closed() const {
    const std::lock_guard lock(mutex_);
    return is_closed_;
  }

  /// Then waits until the queue is empty or the time is up.
  void close(std::chrono::duration<double> time) {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    emptied_.wait_for(lock, time, [&] { return length_ == 0; });
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  std::int64_t limit_;
  std::int64_t length_ = 0;
  bool is_closed_ = false;
};

}  // namespace heddle::server
