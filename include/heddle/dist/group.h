#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <heddle/dist/rendezvous.h>
#include <heddle/tensor/scans.h>
#include <heddle/tensor/tensor.h>

namespace heddle::dist {

struct Access;
class Job;
class Pending;
class Team;

/// A job could not begin, or has failed: a rank died, stalled, left early or made another call than
/// the others. Every later call of any of its groups then throws this too, on every rank.
///
/// It is also what the other ranks get where one cannot do its part of a joint task, such as a
/// save. That leaves the job sound.
class DistError : public Error {
 public:
  using Error::Error;
};

/// What moves the tensors of a group's own devices. Any others go through the host, on Gloo.
enum class Backend : std::uint8_t { gloo, nccl };

struct GroupOptions {
  /// This rank's. A kind alone, such as "cuda", means the one whose ordinal is the local rank.
  /// Where it is left out, it is `HEDDLE_DEVICE`, or else the kind of `Device::best`.
  std::optional<std::string> device = {};
  /// Else `HEDDLE_DIST_BACKEND`, or NCCL where every rank has a "cuda" device.
  std::optional<Backend> backend = {};
  /// The longest wait for another rank, in seconds. Else `HEDDLE_DIST_TIMEOUT`, or 600.
  std::optional<double> timeout = {};
  /// Whether a call on NCCL waits, as one on Gloo always does, until the ranks are known to agree
  /// on it. Otherwise they are compared while it runs. Else `HEDDLE_DIST_CHECK`, or false.
  std::optional<bool> check = {};
};

/// A call that was made with `async`. It took its input's values when it was made, and its output
/// changes only in `wait`.
class Work {
 public:
  /// One that has ended.
  Work();
  Work(Work&&) noexcept;
  Work& operator=(Work&&) noexcept;
  /// Waits, and leaves a failure to the job's next call. Where an exception is leaving its scope,
  /// it fails the job instead of waiting for other hosts.
  ~Work();

  /// Whether the transfer has ended. It still needs `wait`.
  bool done() const;
  /// On NCCL the device's stream waits, and the host does not.
  void wait();

 private:
  friend struct Access;
  std::unique_ptr<Pending> pending_;
};

/// Some of a job's processes. All of them make the same calls in the same order, and name each
/// other by their ranks in this group. Copies are handles to one group.
///
///     dist::Group world(dist::Rendezvous::from_environment().value_or(dist::Rendezvous{}));
///     Tensor x = full({4}, world.rank(), {.device = world.device()});
///     world.all_reduce(x);
///
/// A call comes after the work queued on its tensors' device, and before later work there. Tensors
/// may have any strides. A bad argument throws `ValueError` before anything is sent, and so do a
/// graph capture and a tensor that the tape follows: differentiable.h has the forms for those.
/// After a `DistError` the outputs' values are not to be used. As the host does not wait for NCCL,
/// a failure there is also thrown by the next wait for the device.
class Group {
 public:
  /// Joins a job, as the group of all its ranks, and waits for them. Throws `DistError` for a rank
  /// that is taken, and for another job id or world size than rank 0's.
  explicit Group(const Rendezvous& rendezvous, const GroupOptions& options = {});

  int rank() const;
  int size() const;
  /// Each member's rank in the whole job.
  const std::vector<int>& world_ranks() const;
  int local_rank() const;
  Device device() const;
  Backend backend() const;

  /// Every rank calls it with the same list, and those in the list get a group in which they stand
  /// in that order. It lasts as long as the job.
  std::optional<Group> subgroup(const std::vector<int>& ranks) const;

  /// Waits for this rank's calls, and leaves the job, for all of its groups. It throws a failure
  /// that has cost a call its result, unless that has been thrown before. Dropping the groups' last
  /// handle does the same, but throws nothing.
  void close() const;

  // In place. `mean` is for floats and complex numbers. A NaN wins in `min` and `max`. For bool,
  // `sum` is "or".

  Work broadcast(const Tensor& tensor, int root, bool async = false) const;
  Work all_reduce(const Tensor& tensor, Reduce how = Reduce::sum, bool async = false) const;
  /// Only the root's tensor changes.
  Work reduce(const Tensor& tensor, int root, Reduce how = Reduce::sum, bool async = false) const;

  // A `whole` holds a `part` for each rank, stacked or joined on the first axis. The two have one
  // dtype and device.

  Work all_gather(const Tensor& whole, const Tensor& part, bool async = false) const;
  Work reduce_scatter(const Tensor& part, const Tensor& whole, Reduce how = Reduce::sum,
                      bool async = false) const;
  /// Only the root's `whole` is looked at, so the others' may be undefined.
  Work gather(const Tensor& whole, const Tensor& part, int root, bool async = false) const;
  Work scatter(const Tensor& part, const Tensor& whole, int root, bool async = false) const;

  /// Rank `r` gets the next `input_rows[r]` rows of `input`, and gives the next `output_rows[r]` of
  /// `output`. An empty list means equal shares.
  Work all_to_all(const Tensor& output, const Tensor& input, const Shape& output_rows = {},
                  const Shape& input_rows = {}, bool async = false) const;

  // Only the ranks that are named take part. A send may wait for its receive, even with `async`, so
  // ranks that do both at once need `send_recv`.

  Work send(const Tensor& tensor, int destination, bool async = false) const;
  Work recv(const Tensor& tensor, int source, bool async = false) const;
  Work send_recv(const Tensor& sent, int destination, const Tensor& received, int source,
                 bool async = false) const;

  /// Ends once every rank has called it, and this rank's earlier calls have ended.
  Work barrier(bool async = false) const;

 private:
  friend struct Access;
  Group(std::shared_ptr<Job> job, std::shared_ptr<Team> team)
      : job_(std::move(job)), team_(std::move(team)) {}

  std::shared_ptr<Job> job_;
  std::shared_ptr<Team> team_;
};

}  // namespace heddle::dist
