#include "dist/worker.h"

#include <heddle/dist/group.h>

namespace heddle::dist {
namespace {

// Gloo can miss that a connection has broken in the midst of a message, and then waits out its
// time-out. It touches no memory meanwhile, so nobody need wait with it for longer than this.
constexpr std::chrono::seconds kTaskNoticesFailure{1};

}  // namespace

struct Worker::Task {
  std::shared_ptr<Call> call;
  std::function<void()> run;
  bool has_ended = false;
  bool has_succeeded = false;
};

struct Worker::Shared {
  void serve() {
    is_background = true;
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_stopping || !tasks.empty(); });
      if (tasks.empty()) return;
      const std::shared_ptr<Task> task = tasks.front();
      lock.unlock();
      const bool has_succeeded = attempt(*task);
      lock.lock();
      task->has_ended = true;
      task->has_succeeded = has_succeeded;
      tasks.pop_front();
      changed.notify_all();
    }
  }

  bool attempt(Task& task) const {
    try {
      or_fail_job(*mesh, *task.call, std::exchange(task.run, nullptr));
      mesh->finish(*task.call);
      return true;
    } catch (const std::exception&) {
      mesh->note_loss();
      return false;
    }
  }

  /// False if the job has failed, and `ready` has not come soon after.
  template <class Ready>
  bool wait_for(const Ready& ready) {
    std::unique_lock lock(mutex);
    wait_until(changed, lock, Clock::time_point::max(),
               [&] { return ready() || mesh->has_failed(); });
    if (!ready() && !is_stuck) is_stuck = !changed.wait_for(lock, kTaskNoticesFailure, ready);
    return ready();
  }

  const std::shared_ptr<Mesh> mesh;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::shared_ptr<Task>> tasks;
  bool is_stopping = false;
  bool is_stuck = false;
};

Worker::Worker(std::shared_ptr<Mesh> mesh) : shared_(std::make_shared<Shared>(std::move(mesh))) {
  const BlockedSignals blocked;
  thread_ = std::thread([shared = shared_] { shared->serve(); });
}

Worker::~Worker() {
  std::unique_lock lock(shared_->mutex);
  shared_->is_stopping = true;
  shared_->changed.notify_all();
  // A task that stops NCCL may take some seconds, and the process must not exit under it.
  constexpr std::chrono::seconds kTaskCleansUp{5};
  const bool is_idle =
      shared_->changed.wait_for(lock, kTaskCleansUp, [&] { return shared_->tasks.empty(); });
  lock.unlock();
  is_idle ? thread_.join() : thread_.detach();
}

std::shared_ptr<Worker::Task> Worker::add(std::shared_ptr<Call> call, std::function<void()> run) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->changed.notify_all();
  return shared_->tasks.emplace_back(std::make_shared<Task>(std::move(call), std::move(run)));
}

bool Worker::has_ended(const Task& task) const {
  const std::scoped_lock lock(shared_->mutex);
  return task.has_ended;
}

void Worker::await(const Task& task) const {
  if (!succeeds(task)) shared_->mesh->require_sound(task.call->operation);
}

bool Worker::succeeds(const Task& task) const {
  const auto has_ended = [&] { return task.has_ended; };
  bool has_succeeded = false;
  try {
    or_fail_job(*shared_->mesh, *task.call,
                [&] { has_succeeded = shared_->wait_for(has_ended) && task.has_succeeded; });
  } catch (const std::exception&) {
    std::unique_lock lock(shared_->mutex);
    shared_->changed.wait_for(lock, kTaskNoticesFailure, has_ended);
    throw;
  }
  return has_succeeded;
}

void Worker::abandon() const {
  std::unique_lock lock(shared_->mutex);
  if (shared_->tasks.empty()) return;
  const std::shared_ptr<Call> call = shared_->tasks.front()->call;
  lock.unlock();
  Mesh& mesh = *shared_->mesh;
  mesh.fail("rank " + std::to_string(mesh.rank()) + " stopped on an error, in " + call->text);
  mesh.note_thrown();
}

void Worker::await_all() const {
  std::unique_lock lock(shared_->mutex);
  if (shared_->tasks.empty()) return;
  const std::shared_ptr<Task> latest = shared_->tasks.back();
  lock.unlock();
  if (!succeeds(*latest)) shared_->mesh->note_loss();
}

}  // namespace heddle::dist
