// What the ranks of a job know of each other.
//
// A rank announces each call to the ranks that take part in it, and each side compares the two
// announcements when it has both. That is how an error can name the rank and the call, which
// neither engine can. No tensor passes through here. Ranks are those of the whole job.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "dist/control/network.h"

namespace heddle::dist {

/// What one other rank is told of a call.
struct Notice {
  int rank;
  /// The same on both sides if they agree.
  std::string key;
};

/// An announced call. The mesh's lock guards `answers`.
struct Call {
  const char* operation;
  /// Such as "all_reduce(sum) of f32 [4, 8]".
  std::string text;
  /// Ends an error that this call may have caused.
  const char* advice = "";
  /// By rank: what it has said, once its own announcement has matched.
  std::map<int, std::optional<std::string>> answers = {};
};

/// Thread-safe. Once the job has failed, what can no longer succeed throws `DistError`.
class Mesh : public std::enable_shared_from_this<Mesh> {
 public:
  Mesh(int rank, int size, Seconds timeout) : rank_(rank), timeout_(timeout), peers_(size) {}

  int rank() const { return rank_; }
  Seconds timeout() const { return timeout_; }

  /// False if there is no such rank, or it has a link.
  bool attach(int rank, const std::shared_ptr<Link>& link);
  void await_links(Clock::time_point deadline);

  /// Calls are matched in their order within a `group`. Each needs its `finish`.
  std::shared_ptr<Call> announce(const std::string& group, Call call,
                                 const std::vector<Notice>& notices, const std::string& said = {});
  /// Until all its ranks have made the call. At the deadline, it fails the job.
  void await(const Call& call, Clock::time_point deadline);
  /// This rank needs nothing more from the others for it.
  void finish(const Call& call);
  /// Fails the job for a call that all had made, looking for the rank that is to blame.
  [[noreturn]] void blame(const Call& call, const std::string& symptom);

  /// Values under names that are used once, for the engines to find each other.
  void publish(const std::vector<int>& ranks, const std::string& name, const std::string& value);
  std::string look_up(const Call& call, const std::string& name);

  /// The first reason stays, and goes to every rank.
  void fail(const std::string& reason);
  bool has_failed() const;
  /// Whether a caller has been thrown the failure.
  bool is_failure_heard() const { return is_failure_heard_; }
  void note_thrown() const {
    if (!is_background) is_failure_heard_ = true;
  }
  /// A call has ended without its result.
  void note_loss() { has_loss_ = true; }
  bool has_unheard_loss() const { return has_loss_ && !is_failure_heard_; }
  /// Throws once the job has failed, or this rank has left.
  void require_sound(const char* operation) const;
  /// It runs once, on the thread that learns of the failure.
  void on_failure(std::function<void()> react);

  /// Waits until no other rank is still in a call with this one, so that closing cuts nothing off.
  void leave() noexcept;

 private:
  struct Announcement {
    std::string key;
    std::string text;
    std::string said = {};
    std::shared_ptr<Call> call = {};
  };
  /// The announcements between two ranks in one group that have not been matched.
  struct Lane {
    std::deque<Announcement> own;
    std::deque<Announcement> theirs;
    std::int64_t matched = 0;
  };
  struct Peer {
    std::shared_ptr<Link> link;
    std::map<std::string, Lane> lanes;
    std::string latest_call;
    /// Its announcements, less the calls with it that this rank has finished.
    std::int64_t open_calls = 0;
    bool has_left = false;
    bool has_released = false;
    bool has_answered = false;
    bool has_ended = false;
  };
  using Lock = std::unique_lock<std::mutex>;

  void receive(int rank, std::string_view bytes);
  void note_end(int rank);

  // These need the lock.

  void match(int rank, Lane& lane);
  void release_if_done(Peer& peer) const;
  void set_failure(const std::string& reason);
  /// Pings every rank, and gives the start of an error if any does not answer.
  std::string call_the_roll(Lock& lock);
  std::vector<int> silent_ranks() const;
  std::string explain_absence(const Call& call) const;
  [[noreturn]] void throw_failure(const char* operation) const;
  /// Gives the lock up, and runs the reactions to a failure.
  void publish_changes(Lock& lock);

  const int rank_;
  const Seconds timeout_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Peer> peers_;
  std::map<std::string, std::string> facts_;
  std::optional<std::string> failure_;
  std::vector<std::function<void()>> reactions_;
  bool has_left_ = false;
  mutable std::atomic<bool> is_failure_heard_ = false;
  std::atomic<bool> has_loss_ = false;
};

}  // namespace heddle::dist
