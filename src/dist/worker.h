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
  /// Fails the job if a task is yet to end, for a rank that is stopping on an error.
  void abandon() const;
  /// Only Ctrl-C throws from it.
  void await_all() const;

 private:
  struct Shared;
  bool succeeds(const Task& task) const;

  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

/// Its last line, as an error from Python begins with its traceback.
inline std::string gist_of(const std::exception& error) {
  std::string_view text = error.what();
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  return std::string(text.substr(text.rfind('\n') + 1));
}

/// Runs `wait`. Whatever ends it early leaves the call half made, and so fails the job.
template <class Wait>
void or_fail_job(Mesh& mesh, const Call& call, const Wait& wait) {
  try {
    wait();
  } catch (const std::exception& error) {
    mesh.fail("rank " + std::to_string(mesh.rank()) + " gave up " + call.text + ": " +
              gist_of(error));
    mesh.note_thrown();
    throw;
  }
}

}  // namespace heddle::dist
