#include <heddle/dist/group.h>

#include "base/fail.h"
#include "dist/job.h"
#include "dist/once.h"
#include "runtime/no_capture.h"
#include "tensor/call.h"
#include "tensor/checks.h"

namespace heddle::dist {

Work::Work() = default;
Work::Work(Work&&) noexcept = default;

Work& Work::operator=(Work&& other) noexcept {
  const Work dropped(std::move(*this));
  pending_ = std::move(other.pending_);
  return *this;
}

Work::~Work() {
  unattended([&] {
    if (std::uncaught_exceptions() > 0 && !done()) pending_->abandon();
    wait();
  });
}

bool Work::done() const { return !pending_ || pending_->is_done(); }

void Work::wait() {
  if (!pending_) return;
  runtime::require_no_capture("wait", "wait before it");
  pending_->conclude();
  pending_ = nullptr;
}

Team& Access::usable_team(const Group& group, const char* operation) {
  runtime::require_no_capture(operation, "communicate between replays");
  group.job_->require_own_process(operation);
  return *group.team_;
}

Work Access::submit(const Group& group, Request request, bool async) {
  Team& team = usable_team(group, request.operation);
  HEDDLE_REQUIRE(!tensors::would_record({request.input, request.output}),
                 "{}: a tensor requires a gradient, which would not pass between ranks; detach it, "
                 "or use the differentiable form",
                 request.operation);
  const Tensor output = request.output;
  if (output.defined()) tensors::require_writable(request.operation, output);
  const auto run = [&](bool leaves_it_running) {
    Work work;
    work.pending_ = team.start(std::move(request), leaves_it_running);
    if (!leaves_it_running && work.pending_) std::exchange(work.pending_, nullptr)->conclude();
    return work;
  };
  tensors::Frame* frame = tensors::modes().enclosing_frame();
  if (frame == nullptr) return run(async);

  bool has_run = false;
  const tensors::Unobserved unobserved;
  const Tensor received = once_in(frame, [&] {
    has_run = true;
    run(false);
    return output.defined() ? output.clone() : Tensor();
  });
  if (received.defined() != output.defined() ||
      (output.defined() && received.shape() != output.shape()))
    fail_to_repeat();
  if (!has_run && output.defined()) output.copy_(received);
  return {};
}

Group::Group(const Rendezvous& rendezvous, const GroupOptions& options)
    : job_(std::make_shared<Job>(rendezvous, options)), team_(job_->world()) {}

int Group::rank() const { return team_->membership().rank; }
int Group::size() const { return team_->membership().size(); }
const std::vector<int>& Group::world_ranks() const { return team_->membership().world_ranks; }
int Group::local_rank() const { return team_->placement().local_rank; }
Device Group::device() const { return team_->placement().device; }
Backend Group::backend() const { return team_->backend(); }

std::optional<Group> Group::subgroup(const std::vector<int>& ranks) const {
  std::shared_ptr<Team> team = job_->divide(Access::usable_team(*this, "subgroup"), ranks);
  if (!team) return std::nullopt;
  return Group(job_, std::move(team));
}

void Group::close() const { job_->close(); }

Work Group::broadcast(const Tensor& tensor, int root, bool async) const {
  return Access::submit(*this, Requests(*this).broadcast(tensor, root), async);
}

Work Group::all_reduce(const Tensor& tensor, Reduce how, bool async) const {
  return Access::submit(*this, Requests(*this).all_reduce(tensor, how), async);
}

Work Group::reduce(const Tensor& tensor, int root, Reduce how, bool async) const {
  return Access::submit(*this, Requests(*this).reduce(tensor, root, how), async);
}

Work Group::all_gather(const Tensor& whole, const Tensor& part, bool async) const {
  return Access::submit(*this, Requests(*this).all_gather(whole, part), async);
}

Work Group::reduce_scatter(const Tensor& part, const Tensor& whole, Reduce how, bool async) const {
  return Access::submit(*this, Requests(*this).reduce_scatter(part, whole, how), async);
}

Work Group::gather(const Tensor& whole, const Tensor& part, int root, bool async) const {
  return Access::submit(*this, Requests(*this).gather(whole, part, root), async);
}

Work Group::scatter(const Tensor& part, const Tensor& whole, int root, bool async) const {
  return Access::submit(*this, Requests(*this).scatter(part, whole, root), async);
}

Work Group::all_to_all(const Tensor& output, const Tensor& input, const Shape& output_rows,
                       const Shape& input_rows, bool async) const {
  return Access::submit(*this, Requests(*this).all_to_all(output, input, output_rows, input_rows),
                        async);
}

Work Group::send(const Tensor& tensor, int destination, bool async) const {
  return Access::submit(*this, Requests(*this).send_recv(tensor, destination, {}, {}), async);
}

Work Group::recv(const Tensor& tensor, int source, bool async) const {
  return Access::submit(*this, Requests(*this).send_recv({}, {}, tensor, source), async);
}

Work Group::send_recv(const Tensor& sent, int destination, const Tensor& received, int source,
                      bool async) const {
  return Access::submit(*this, Requests(*this).send_recv(sent, destination, received, source),
                        async);
}

Work Group::barrier(bool async) const {
  return Access::submit(*this, {"barrier", "barrier", {Collective::barrier}}, async);
}

}  // namespace heddle::dist
