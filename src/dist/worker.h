#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <thread>

#include "dist/control/mesh.h"

namespace heddle::dist {

/// A thread that runs a group's calls in order. One that throws fails the job.
class Worker {
 public:
  struct Task;

  explicit Worker(std::shared_ptr<Mesh> mesh);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// It leaves behind a task that does not end soon.
  ~Worker();

  /// `run` holds all that it uses. It ends within the job's time-out.
  std::shared_ptr<Task> add(std::shared_ptr<Call> call, std::function<void()> run);
  bool has_ended(const Task& task) const;
  /// Throws `DistError` unless it succeeds. Ctrl-C fails the job.
  void await(const Task& task) const;
  /// The same for the latest task, if it is yet to end.
  void await_all() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

/// Runs `wait`. Whatever ends it early leaves the call half made, and so fails the job.
template <class Wait>
void or_fail_job(Mesh& mesh, const Call& call, const Wait& wait) {
  try {
    wait();
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    mesh.fail("rank " + std::to_string(mesh.rank()) + " gave up " + call.text + ": " +
              std::string(cause.substr(0, cause.find('\n'))));
    throw;
  }
}

}  // namespace heddle::dist
