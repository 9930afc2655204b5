#include "dist/team.h"

#include <heddle/tensor.h>

#include "base/fail.h"
#include "dist/control/messages.h"
#include "dist/encoding.h"
#include "tensor/autograd/memo.h"
#include "tensor/modes.h"
#include "tensor/queue.h"

namespace heddle::dist {
namespace {

/// The memory of a tensor without gaps, once the calls that use it have been launched.
AnyBuffer memory_of(const Tensor& tensor, bool will_change) {
  if (!tensor.defined() || tensor.numel() == 0) return {};
  const tensors::Region& region = tensors::region_of(tensor);
  if (will_change) tensors::Memo::before_write(region.storage);
  return tensors::queue_of(tensor).memory(region).buffer();
}

/// A request's tensors as an engine takes them: flat, encoded, and on its device.
class Staging {
 public:
  Staging(const Request& request, Backend backend, const Device& place, bool may_borrow)
      : destination_(request.output),
        encoding_((request.input.defined() ? request.input : request.output).dtype(),
                  request.transfer.how, backend) {
    const Tensor& source = request.input;
    if (source.defined()) {
      input_ = encoding_.encode(source.contiguous().view({source.numel()})).to(place);
      if (!may_borrow && input_.shares_storage_with(source)) input_ = input_.clone();
    }
    if (!destination_.defined()) return;
    const Collective kind = request.transfer.kind;
    if (kind == Collective::all_reduce || kind == Collective::reduce) {
      output_ = input_;
    } else if (may_borrow && can_receive_in_place(place)) {
      output_ = destination_.view({destination_.numel()});
    } else {
      output_ = empty({destination_.numel() * encoding_.width()}, {encoding_.wire_dtype(), place});
    }
  }

  void lend_to(Transfer& transfer) const {
    transfer.how = encoding_.how();
    transfer.output = memory_of(output_, /*will_change=*/true);
    transfer.input = memory_of(input_, /*will_change=*/false);
  }

  /// In place of an engine, where no other rank takes part.
  void loop_back() const {
    if (output_.defined() && !output_.is_same(input_)) output_.copy_(input_);
  }

  void deliver() const {
    if (!destination_.defined()) return;
    const tensors::Unobserved unobserved;
    if (output_.shares_storage_with(destination_)) {
      ++tensors::region_of(destination_).storage->version;
    } else {
      destination_.copy_(
          encoding_.decode(output_.to(destination_.device())).view(destination_.shape()));
    }
  }

 private:
  bool can_receive_in_place(const Device& place) const {
    return encoding_.is_plain() && destination_.device() == place && destination_.is_contiguous() &&
           !(input_.defined() &&
             tensors::region_of(input_).may_overlap(tensors::region_of(destination_)));
  }

  Tensor destination_;
  Encoding encoding_;
  Tensor input_;
  Tensor output_;
};

}  // namespace

struct Team::Engines {
  explicit Engines(const std::shared_ptr<Mesh>& mesh) : worker(mesh) {}

  std::shared_ptr<GlooEngine> gloo;
  std::shared_ptr<NcclEngine> nccl;
  Worker worker;
};

Team::Team(Membership membership)
    : membership_(std::move(membership)), taped_with_(membership_.size()) {}

void Team::connect(const Placement& placement, Backend backend) {
  placement_ = placement;
  backend_ = backend;
  if (membership_.size() == 1) return;
  Mesh& mesh = *membership_.mesh;
  const auto call = announce({"rendezvous", "the making of a group"}, "");
  const auto made = std::make_shared<Engines>(membership_.mesh);
  or_fail_job(mesh, *call, [&] {
    mesh.await(*call, after(mesh.timeout()));
    try {
      made->gloo = std::make_shared<GlooEngine>(membership_, *call, placement.host);
    } catch (const Error&) {
      throw;
    } catch (const std::logic_error& error) {
      mesh.blame(*call, error.what());
    } catch (const std::runtime_error& error) {
      mesh.blame(*call, error.what());
    }
    if (backend == Backend::nccl)
      made->nccl = std::make_shared<NcclEngine>(membership_, *call, placement.device);
  });
  mesh.finish(*call);
  const std::scoped_lock lock(order_);
  engines_ = made;
}

void Team::drain() const {
  std::unique_lock lock(order_);
  const std::shared_ptr<Engines> own = engines_;
  lock.unlock();
  if (!own) return;
  own->worker.await_all();
  if (own->nccl && (!is_background || membership_.mesh->is_failure_heard()))
    own->nccl->withdraw_fault();
}

void Team::abandon() const {
  const std::scoped_lock lock(order_);
  if (engines_) engines_->worker.abandon();
}

void Team::disconnect() {
  std::shared_ptr<Engines> own;
  const std::scoped_lock lock(order_);
  own.swap(engines_);
}

std::shared_ptr<Team::Engines> Team::engines(const char* operation) const {
  membership_.mesh->require_sound(operation);
  return engines_;
}

std::vector<int> Team::partners_in(const Request& request) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < membership_.size(); ++rank) {
    if (rank != membership_.rank && (!request.keys || request.keys->contains(rank)))
      ranks.push_back(rank);
  }
  return ranks;
}

std::shared_ptr<Call> Team::announce(const Request& request, const char* engine,
                                     const std::string& said) {
  const std::string details = engine + request.purpose;
  const auto pass_with = [&](int rank) {
    const auto found = request.undoes.find(rank);
    return found == request.undoes.end()
               ? ""
               : fmt::format(" in the backward pass of differentiable call {}", found->second);
  };
  std::vector<Notice> notices;
  std::string text = request.text + details;
  for (const int rank : partners_in(request)) {
    if (notices.empty()) text += pass_with(rank);
    notices.push_back(
        {membership_.world_ranks[rank],
         (request.keys ? request.keys->at(rank) : request.text) + details + pass_with(rank)});
  }
  if (!membership_.name.empty()) text += " among " + name_ranks(membership_.world_ranks);
  return membership_.mesh->announce(membership_.name, {request.operation, text, request.advice},
                                    notices, said);
}

std::vector<std::string> Team::exchange(const char* operation, const std::string& text,
                                        const std::string& said) {
  Mesh& mesh = *membership_.mesh;
  std::unique_lock lock(order_);
  const auto call = announce({operation, text}, "", said);
  lock.unlock();
  or_fail_job(mesh, *call, [&] { mesh.await(*call, after(mesh.timeout())); });
  mesh.finish(*call);
  std::vector<std::string> all;
  all.reserve(membership_.size());
  for (const int rank : membership_.world_ranks)
    all.push_back(rank == mesh.rank() ? said : *call->answers.at(rank));
  return all;
}

void Team::tell(const char* operation, const std::string& text, const std::string& said) {
  const std::scoped_lock lock(order_);
  membership_.mesh->finish(*announce({operation, text}, "", said));
}

std::string Team::name_subgroup() {
  const std::scoped_lock lock(order_);
  return fmt::format("{}/{}", membership_.name, subgroups_++);
}

std::map<int, std::int64_t> Team::note_taped(const Request& request) {
  const std::scoped_lock lock(order_);
  ++taped_calls_;
  std::map<int, std::int64_t> numbers;
  for (const int rank : partners_in(request)) numbers[rank] = ++taped_with_[rank];
  return numbers;
}

Backend Team::backend_for(const Request& request) const {
  const Device device = (request.input.defined() ? request.input : request.output).device();
  if (backend_ == Backend::gloo || !device.name().starts_with("cuda:")) return Backend::gloo;
  HEDDLE_REQUIRE(device == placement_->device,
                 "{}: the tensor is on {}, but this rank's device is {}; move it there",
                 request.operation, device.name(), placement_->device.name());
  return Backend::nccl;
}

std::unique_ptr<Pending> Team::start(Request request, bool async) {
  membership_.mesh->require_sound(request.operation);
  const bool is_alone = partners_in(request).empty();
  if (!request.input.defined() && !request.output.defined())
    return is_alone ? nullptr : start_on_gloo(request);

  const tensors::Unobserved unobserved;
  const Backend backend = backend_for(request);
  const Device own = (request.input.defined() ? request.input : request.output).device();
  const Staging staging(request, backend,
                        is_alone || backend == Backend::nccl ? own : Device("cpu"),
                        !async || request.has_sole_use);
  if (is_alone) {
    staging.loop_back();
    return std::make_unique<Pending>([] { return true; }, [staging] { staging.deliver(); });
  }
  staging.lend_to(request.transfer);
  auto pending = backend == Backend::nccl ? start_on_nccl(request) : start_on_gloo(request);
  pending->conclude = [wait = std::move(pending->conclude), staging] {
    wait();
    staging.deliver();
  };
  return pending;
}

std::unique_ptr<Pending> Team::start_on_gloo(const Request& request) {
  const std::scoped_lock lock(order_);
  const std::shared_ptr<Engines> own = engines(request.operation);
  const bool could_be_nccl =
      backend_ == Backend::nccl && request.transfer.kind != Collective::barrier;
  const auto call = announce(request, could_be_nccl ? " on the host" : "");
  const auto task = own->worker.add(
      call, [mesh = membership_.mesh, gloo = own->gloo, call, transfer = request.transfer] {
        try {
          mesh->await(*call, after(mesh->timeout()));
          if (transfer.kind != Collective::barrier) gloo->run(transfer);
        } catch (const std::exception& error) {
          mesh->blame(*call, fmt::format("Gloo says: {}", error.what()));
        }
      });
  return std::make_unique<Pending>([own, task] { return own->worker.has_ended(*task); },
                                   [own, task] { own->worker.await(*task); },
                                   [own] { own->worker.abandon(); });
}

std::unique_ptr<Pending> Team::start_on_nccl(const Request& request) {
  Mesh& mesh = *membership_.mesh;
  const std::scoped_lock lock(order_);
  const std::shared_ptr<Engines> own = engines(request.operation);
  const auto call = announce(request, "");
  std::optional<Event> end;
  or_fail_job(mesh, *call, [&] {
    if (placement_->checks_nccl) mesh.await(*call, after(mesh.timeout()));
    end = own->nccl->start(request.transfer, *call);
  });
  // The task holds the buffers.
  own->worker.add(call, [nccl = own->nccl, end, call, transfer = request.transfer] {
    nccl->watch(*end, *call);
  });
  return std::make_unique<Pending>(
      [end] { return end->done(); },
      [end, device = placement_->device] { device.stream().wait(*end); });
}

}  // namespace heddle::dist
