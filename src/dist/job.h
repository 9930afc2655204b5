// This process's part in a job: its links, and its groups.
#pragma once

#include <sys/types.h>

#include "dist/team.h"

namespace heddle::dist {

class Job {
 public:
  Job(const Rendezvous& rendezvous, const GroupOptions& options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  const std::shared_ptr<Team>& world() const { return world_; }
  /// Null unless this rank is among those of the parent's.
  std::shared_ptr<Team> divide(Team& parent, const std::vector<int>& ranks);
  /// Throws `ValueError` in a fork, which has none of its threads.
  void require_own_process(const char* operation) const;
  /// Before `close`, so that a rank that is stopping on an error does not wait for its calls.
  void abandon();
  void close();

 private:
  void join(const Rendezvous& rendezvous, const GroupOptions& options);
  void leave_to_parent();
  Backend backend_of(const std::vector<int>& world_ranks) const;

  const pid_t process_;
  std::shared_ptr<Team> world_;
  std::vector<bool> can_use_nccl_;  // By rank.
  std::mutex mutex_;
  std::unique_ptr<Network> network_;
  std::vector<std::shared_ptr<Team>> teams_;
};

/// The layer's own way into its public classes.
struct Access {
  static Team& team(const Group& group) { return *group.team_; }
  /// Checks what every call must, and runs it, or gives a recomputation what it received before.
  static Work submit(const Group& group, Request request, bool async = false);
  static void abandon(const Group& group) { group.job_->abandon(); }
  static Team& usable_team(const Group& group, const char* operation);
};

}  // namespace heddle::dist
