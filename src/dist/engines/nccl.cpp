#include "dist/engines/nccl.h"

#include <heddle/dist/group.h>

#include <thread>

#include "base/fail.h"
#include "runtime/device_state.h"

namespace heddle::dist {
namespace {

using nccl::api;

// Its kernels must not queue behind the backward pass that they overlap.
constexpr int kUrgent = -1;

int type_of(DType dtype) {
  constexpr std::array<std::pair<DType, int>, 10> kTypes{{{DType::i8, nccl::kI8},
                                                          {DType::u8, nccl::kU8},
                                                          {DType::i32, nccl::kI32},
                                                          {DType::u32, nccl::kU32},
                                                          {DType::i64, nccl::kI64},
                                                          {DType::u64, nccl::kU64},
                                                          {DType::f16, nccl::kF16},
                                                          {DType::bf16, nccl::kBf16},
                                                          {DType::f32, nccl::kF32},
                                                          {DType::f64, nccl::kF64}}};
  for (const auto& [own, theirs] : kTypes) {
    if (own == dtype) return theirs;
  }
  fail<InternalError>("nccl: it cannot reduce {}", dtype);
}

int operator_of(Reduce how) {
  return how == Reduce::sum    ? nccl::kSum
         : how == Reduce::prod ? nccl::kProd
         : how == Reduce::min  ? nccl::kMin
         : how == Reduce::max  ? nccl::kMax
                               : nccl::kMean;
}

bool is_error(int status) { return status != nccl::kSuccess && status != nccl::kInProgress; }
bool is_settled(int status) { return status == nccl::kSuccess; }

std::string describe(int status) {
  std::string detail = api().last_error(nullptr);
  std::erase(detail, '\n');
  return fmt::format("NCCL says: {}{}{}", api().error_text(status), detail.empty() ? "" : ": ",
                     detail);
}

}  // namespace

/// NCCL works on the thread's current device.
template <class Action>
int NcclEngine::with_communicator(const Action& action) {
  int status = nccl::kSuccess;
  const std::scoped_lock lock(mutex_);
  runtime::Access::state(stream_.device()).driver->with_native_context([&] { status = action(); });
  return status;
}

NcclEngine::NcclEngine(const Membership& membership, const Call& call, const Device& device)
    : membership_(membership), stream_(device, kUrgent) {
  Mesh& mesh = *membership.mesh;
  const std::string name = membership.name + " nccl";
  nccl::UniqueId id{};
  if (membership.rank == 0) {
    const int status = with_communicator([&] { return api().make_id(&id); });
    if (is_error(status)) mesh.blame(call, describe(status));
    mesh.publish(membership.world_ranks, name, {id.bytes.begin(), id.bytes.end()});
  }
  mesh.look_up(call, name).copy(id.bytes.data(), id.bytes.size());
  nccl::Config config{.blocking = 0};
  const int status = with_communicator([&] {
    const BlockedSignals blocked;
    return api().join(&communicator_, membership.size(), id, membership.rank, &config);
  });
  try {
    poll(call, status, is_settled);
  } catch (const std::exception&) {
    stop();
    throw;
  }
}

void NcclEngine::withdraw_fault() {
  const std::scoped_lock lock(mutex_);
  if (fault_ && !runtime::Access::state(stream_.device()).withdraw_fault(fault_))
    membership_.mesh->note_thrown();
}

void NcclEngine::poll(const Call& call, int status, const std::function<bool(int)>& is_over) {
  using namespace std::chrono_literals;
  Mesh& mesh = *membership_.mesh;
  const Clock::time_point start = Clock::now();
  while (true) {
    if (!is_error(status)) {
      const bool is_stopped = with_communicator([&] {
        if (communicator_ != nullptr) api().status(communicator_, &status);
        return communicator_ == nullptr;
      });
      if (is_stopped) mesh.blame(call, "NCCL has been stopped");
    }
    if (is_error(status)) mesh.blame(call, describe(status));
    if (is_over(status)) return;
    mesh.require_sound(call.operation);
    const Clock::duration waited = Clock::now() - start;
    if (waited > mesh.timeout()) {
      mesh.await(call, start);
      mesh.blame(call, fmt::format("it did not end within {} s", mesh.timeout().count()));
    }
    if (waited > 10ms) heed_interrupt();
    // The caller waits only for a launch, which is soon. Nobody waits for the watcher.
    if (is_background || waited > 1ms) {
      std::this_thread::sleep_for(200us);
    } else {
      std::this_thread::yield();
    }
  }
}

int NcclEngine::enqueue(const Transfer& transfer) const {
  const auto stream = static_cast<nccl::StreamHandle>(stream_.native_handle());
  std::byte* input = bytes_of(transfer.input);
  std::byte* output = bytes_of(transfer.output);
  if (input == nullptr && output == nullptr) return nccl::kSuccess;
  const int type = transfer.how ? type_of(transfer.input.dtype()) : nccl::kU8;
  const int how = operator_of(transfer.how.value_or(Reduce::sum));
  switch (transfer.kind) {
    case Collective::broadcast: {
      const AnyBuffer& own = input != nullptr ? transfer.input : transfer.output;
      return api().broadcast(bytes_of(own), bytes_of(own), own.bytes(), type, transfer.root,
                             communicator_, stream);
    }
    case Collective::all_reduce:
      return api().all_reduce(input, output, transfer.input.size(), type, how, communicator_,
                              stream);
    case Collective::reduce:
      return api().reduce(input, output, transfer.input.size(), type, how, transfer.root,
                          communicator_, stream);
    case Collective::all_gather:
      return api().all_gather(input, output, transfer.input.bytes(), type, communicator_, stream);
    case Collective::reduce_scatter:
      return api().reduce_scatter(input, output, transfer.output.size(), type, how, communicator_,
                                  stream);
    default:
      return enqueue_pairs(transfer);
  }
}

/// The kinds that NCCL makes of sends and receives in one batch.
int NcclEngine::enqueue_pairs(const Transfer& transfer) const {
  const int size = membership_.size();
  std::vector<std::int64_t> sent(size);
  std::vector<std::int64_t> received(size);
  if (transfer.kind == Collective::all_to_all) {
    sent = transfer.sent_bytes;
    received = transfer.received_bytes;
  } else if (transfer.kind == Collective::gather) {
    sent[transfer.root] = transfer.input.bytes();
    received.assign(size, transfer.output.bytes() / size);
  } else if (transfer.kind == Collective::scatter) {
    sent.assign(size, transfer.input.bytes() / size);
    received[transfer.root] = transfer.output.bytes();
  } else {
    if (transfer.destination) sent[*transfer.destination] = transfer.input.bytes();
    if (transfer.source) received[*transfer.source] = transfer.output.bytes();
  }
  const auto stream = static_cast<nccl::StreamHandle>(stream_.native_handle());
  const std::byte* input = bytes_of(transfer.input);
  std::byte* output = bytes_of(transfer.output);
  int status = api().begin_batch();
  for (int rank = 0; rank < size; input += sent[rank], output += received[rank], ++rank) {
    if (sent[rank] > 0 && !is_error(status))
      status = api().send(input, sent[rank], nccl::kU8, rank, communicator_, stream);
    if (received[rank] > 0 && !is_error(status))
      status = api().recv(output, received[rank], nccl::kU8, rank, communicator_, stream);
  }
  const int end = api().end_batch();
  return is_error(status) ? status : end;
}

Event NcclEngine::start(const Transfer& transfer, const Call& call) {
  stream_.wait(stream_.device().stream().record());
  runtime::note_use(stream_, transfer.input);
  runtime::note_use(stream_, transfer.output);
  const int status = with_communicator(
      [&] { return communicator_ != nullptr ? enqueue(transfer) : nccl::kSuccess; });
  try {
    poll(call, status, is_settled);
  } catch (const std::exception&) {
    // Stopping ends the earlier transfers too, as if they had succeeded.
    if (latest_end_ && !latest_end_->done()) spoil_device(call);
    stop();
    throw;
  }
  return latest_end_.emplace(stream_.record());
}

void NcclEngine::watch(const Event& end, const Call& call) {
  try {
    membership_.mesh->await(call, after(membership_.mesh->timeout()));
    poll(call, nccl::kSuccess, [&](int /*status*/) { return end.done(); });
  } catch (const std::exception&) {
    spoil_device(call);
    stop();
    throw;
  }
}

void NcclEngine::spoil_device(const Call& call) {
  Mesh& mesh = *membership_.mesh;
  mesh.fail(fmt::format("rank {} gave up {}", mesh.rank(), call.text));
  try {
    mesh.require_sound(call.operation);
  } catch (const Error&) {
    const std::scoped_lock lock(mutex_);
    if (fault_) return;
    fault_ = std::current_exception();
    runtime::Access::state(stream_.device()).keep_fault(fault_);
  }
}

/// An abort waits for no other rank, unlike NCCL's orderly end.
void NcclEngine::stop() noexcept {
  with_communicator([&] {
    return communicator_ != nullptr ? api().abort(std::exchange(communicator_, nullptr))
                                    : nccl::kSuccess;
  });
}

}  // namespace heddle::dist
