// A group's engines, and the way of a request through them.
#pragma once

#include "dist/engines/gloo.h"
#include "dist/engines/nccl.h"
#include "dist/requests.h"
#include "dist/worker.h"

namespace heddle::dist {

/// What `Work` waits for.
class Pending {
 public:
  std::function<bool()> is_done;
  std::function<void()> conclude;
  std::function<void()> abandon = [] {};
};

/// Where this rank is, for all of its groups.
struct Placement {
  std::string host;
  int local_rank;
  Device device;
  bool checks_nccl;
};

class Team {
 public:
  /// It can only `exchange` until it has connected.
  explicit Team(Membership membership);
  /// Every member calls it, with the same backend.
  void connect(const Placement& placement, Backend backend);
  /// Waits for the calls that have been made. Their failure is left to the mesh.
  void drain() const;
  /// As `Worker::abandon`.
  void abandon() const;
  /// Frees the engines and the thread, once the rank has left.
  void disconnect();

  const Membership& membership() const { return membership_; }
  const Placement& placement() const { return *placement_; }
  Backend backend() const { return backend_; }

  /// Without `async`, it may work in the request's own tensors. Null where nothing is left to do.
  std::unique_ptr<Pending> start(Request request, bool async);
  /// What each member has said, by rank. It waits for their hosts alone.
  std::vector<std::string> exchange(const char* operation, const std::string& text,
                                    const std::string& said);
  /// This rank's part in that, where it needs no answers.
  void tell(const char* operation, const std::string& text, const std::string& said);

  /// A name for a subgroup that all members give it.
  std::string name_subgroup();
  /// Counts a call that goes on the tape, and gives its `Request::undoes`.
  std::map<int, std::int64_t> note_taped(const Request& request);
  std::int64_t taped_calls() const { return taped_calls_; }

 private:
  struct Engines;

  std::shared_ptr<Engines> engines(const char* operation) const;
  std::vector<int> partners_in(const Request& request) const;
  std::shared_ptr<Call> announce(const Request& request, const char* engine,
                                 const std::string& said = {});
  Backend backend_for(const Request& request) const;
  std::unique_ptr<Pending> start_on_gloo(const Request& request);
  std::unique_ptr<Pending> start_on_nccl(const Request& request);

  const Membership membership_;
  std::optional<Placement> placement_;
  Backend backend_ = Backend::gloo;
  /// Held from a call's announcement until it is queued, so that the two have one order.
  mutable std::recursive_mutex order_;
  std::shared_ptr<Engines> engines_;
  int subgroups_ = 0;
  std::vector<std::int64_t> taped_with_;
  std::atomic<std::int64_t> taped_calls_ = 0;
};

}  // namespace heddle::dist
