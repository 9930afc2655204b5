#include "dist/engines/gloo.h"

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/reduce.h>
#include <gloo/rendezvous/context.h>
#include <gloo/scatter.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/types.h>

#include <cstring>

#include "base/fail.h"
#include "base/settings.h"

namespace heddle::dist {
namespace {

using Context = std::shared_ptr<gloo::Context>;

// Apart from the prefixes of Gloo's own collectives.
constexpr std::uint8_t kSendSlotPrefix = 0x40;
// Each costs a round trip. On loopback, this was a tenth quicker than Gloo's own 1 MiB.
constexpr std::size_t kSegmentBytes = 4 << 20;

/// Gloo's rendezvous, over the links that the ranks have.
class MeshStore : public gloo::rendezvous::Store {
 public:
  MeshStore(Membership membership, Call call)
      : membership_(std::move(membership)), call_(std::move(call)) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    membership_.mesh->publish(membership_.world_ranks, name_of(key), {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = membership_.mesh->look_up(call_, name_of(key));
    return {value.begin(), value.end()};
  }
  using Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  std::string name_of(const std::string& key) const { return membership_.name + " gloo " + key; }

  Membership membership_;
  Call call_;
};

/// Later versions of Gloo share the store.
template <class Rendezvous>
void connect(Rendezvous& context, const std::shared_ptr<MeshStore>& store,
             std::shared_ptr<gloo::transport::Device> device) {
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

/// A wait that times out is Gloo's one public way to close its connections under other waits.
void break_connections(gloo::Context& context) {
  try {
    char unused = 0;
    context.createUnboundBuffer(&unused, 1)->waitRecv(std::chrono::milliseconds(1));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that is the time-out.
  }
}

using Combine = void (*)(void* out, const void* a, const void* b, std::size_t count);

template <class T, Reduce How>
void combine(void* out, const void* a, const void* b, std::size_t count) {
  const auto* left = static_cast<const T*>(a);
  const auto* right = static_cast<const T*>(b);
  // Unsigned, so that integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto wide = [](T value) { return static_cast<Wide>(+value); };
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = How == Reduce::min   ? std::min(left[i], right[i])
                              : How == Reduce::max ? std::max(left[i], right[i])
                              : How == Reduce::prod
                                  ? static_cast<T>(wide(left[i]) * wide(right[i]))
                                  : static_cast<T>(wide(left[i]) + wide(right[i]));
  }
}

template <class T>
Combine combiner(Reduce how) {
  return how == Reduce::min    ? combine<T, Reduce::min>
         : how == Reduce::max  ? combine<T, Reduce::max>
         : how == Reduce::prod ? combine<T, Reduce::prod>
                               : combine<T, Reduce::sum>;
}

/// One transfer.
class Run {
 public:
  Run(const Context& context, const Transfer& transfer, std::uint32_t tag)
      : context_(context),
        transfer_(transfer),
        tag_(tag),
        input_(bytes_of(transfer.input)),
        output_(bytes_of(transfer.output)) {}

  void operator()() const {
    if (transfer_.kind == Collective::all_to_all)
      return all_to_all(output_, transfer_.received_bytes, transfer_.sent_bytes);
    if (input_ == nullptr && output_ == nullptr) return;
    if (transfer_.how) return reduce();
    if (transfer_.kind == Collective::send_recv) return send_recv();
    if (transfer_.kind == Collective::broadcast) return broadcast();
    transfer_.kind == Collective::scatter ? scatter() : gather();
  }

 private:
  template <class Options>
  Options options() const {
    Options made(context_);
    made.setTag(tag_);
    if constexpr (requires { made.setRoot(0); }) made.setRoot(transfer_.root);
    return made;
  }

  void broadcast() const {
    auto call = options<gloo::BroadcastOptions>();
    const AnyBuffer& buffer = input_ != nullptr ? transfer_.input : transfer_.output;
    call.setOutput(bytes_of(buffer), buffer.bytes());
    gloo::broadcast(call);
  }

  void gather() const {
    if (transfer_.kind == Collective::all_gather) {
      auto call = options<gloo::AllgatherOptions>();
      call.setInput(input_, transfer_.input.bytes());
      call.setOutput(output_, transfer_.output.bytes());
      return gloo::allgather(call);
    }
    auto call = options<gloo::GatherOptions>();
    call.setInput(input_, transfer_.input.bytes());
    if (output_ != nullptr) call.setOutput(output_, transfer_.output.bytes());
    gloo::gather(call);
  }

  void scatter() const {
    auto call = options<gloo::ScatterOptions>();
    const std::int64_t part = transfer_.output.bytes();
    std::vector<std::byte*> parts;
    for (int rank = 0; input_ != nullptr && rank < context_->size; ++rank)
      parts.push_back(input_ + rank * part);
    if (!parts.empty()) call.setInputs(parts, part);
    call.setOutput(output_, part);
    gloo::scatter(call);
  }

  void all_to_all(std::byte* output, const std::vector<std::int64_t>& received,
                  const std::vector<std::int64_t>& sent) const {
    auto call = options<gloo::AlltoallvOptions>();
    std::byte nothing{};
    call.setInput(input_ != nullptr ? input_ : &nothing, sent);
    call.setOutput(output != nullptr ? output : &nothing, received);
    gloo::alltoallv(call);
  }

  void send_recv() const {
    const std::uint64_t slot = gloo::Slot::build(kSendSlotPrefix, 0);
    const auto sent = context_->createUnboundBuffer(input_, transfer_.input.bytes());
    const auto received = context_->createUnboundBuffer(output_, transfer_.output.bytes());
    if (input_ != nullptr) sent->send(*transfer_.destination, slot);
    if (output_ != nullptr) received->recv(*transfer_.source, slot);
    if (input_ != nullptr) sent->waitSend(context_->getTimeout());
    if (output_ != nullptr) received->waitRecv(context_->getTimeout());
  }

  void reduce() const {
    switch (transfer_.input.dtype()) {
      case DType::i8:
        return reduce_as<std::int8_t>();
      case DType::u8:
        return reduce_as<std::uint8_t>();
      case DType::i32:
        return reduce_as<std::int32_t>();
      case DType::u32:
        return reduce_as<std::uint32_t>();
      case DType::i64:
        return reduce_as<std::int64_t>();
      case DType::u64:
        return reduce_as<std::uint64_t>();
      case DType::f32:
        return reduce_as<float>();
      case DType::f64:
        return reduce_as<double>();
      default:
        fail<InternalError>("gloo: it cannot reduce {}", transfer_.input.dtype());
    }
  }

  template <class T>
  void reduce_as() const {
    const Combine how = combiner<T>(*transfer_.how);
    auto* output = reinterpret_cast<T*>(output_);
    const std::int64_t count = transfer_.input.size();
    if (transfer_.kind == Collective::all_reduce) {
      auto call = options<gloo::AllreduceOptions>();
      call.setOutput(output, count);
      call.setReduceFunction(how);
      call.setMaxSegmentSize(kSegmentBytes);
      gloo::allreduce(call);
    } else if (transfer_.kind == Collective::reduce) {
      // It works in every rank's output.
      std::vector<T> scratch(output == nullptr ? count : 0);
      auto call = options<gloo::ReduceOptions>();
      if (output == nullptr) call.setInput(reinterpret_cast<T*>(input_), count);
      call.setOutput(output == nullptr ? scratch.data() : output, count);
      call.setReduceFunction(how);
      gloo::reduce(call);
    } else {
      reduce_scatter(how);
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (transfer_.how != Reduce::mean) return;
      for (T& sum : std::span(output, transfer_.output.size()))
        sum /= static_cast<T>(context_->size);
    }
  }

  /// Gloo has none in this version. An all-to-all moves as few bytes.
  void reduce_scatter(Combine how) const {
    const std::int64_t part = transfer_.output.bytes();
    std::vector<std::byte> parts(transfer_.input.bytes());
    const std::vector<std::int64_t> shares(context_->size, part);
    all_to_all(parts.data(), shares, shares);
    std::memcpy(output_, parts.data(), part);
    for (int rank = 1; rank < context_->size; ++rank)
      how(output_, output_, parts.data() + rank * part, transfer_.output.size());
  }

  const Context& context_;
  const Transfer& transfer_;
  std::uint32_t tag_;
  std::byte* input_;
  std::byte* output_;
};

}  // namespace

GlooEngine::GlooEngine(const Membership& membership, const Call& call, const std::string& host) {
  gloo::transport::tcp::attr place;
  place.iface = setting("GLOO_SOCKET_IFNAME").value_or("");
  if (place.iface.empty()) place.hostname = host;
  const auto device = [&] {
    const BlockedSignals blocked;
    return gloo::transport::tcp::CreateDevice(place);
  }();
  const auto context =
      std::make_shared<gloo::rendezvous::Context>(membership.rank, membership.size());
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(membership.mesh->timeout());
  // For a connection it waits five times as long as it is told.
  context->setTimeout(timeout / 5 + std::chrono::milliseconds(1));
  connect(*context, std::make_shared<MeshStore>(membership, call), device);
  context->setTimeout(timeout);
  context_ = context;
  membership.mesh->on_failure([context] { break_connections(*context); });
}

void GlooEngine::run(const Transfer& transfer) {
  // Only some ranks know of a send, so those take no tag.
  Run(context_, transfer, transfer.kind == Collective::send_recv ? 0 : next_tag_++)();
}

}  // namespace heddle::dist
