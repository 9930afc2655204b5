#include "optim/bundle.h"

#include <algorithm>

#include "base/math.h"
#include "tensor/call.h"
#include "tensor/queue.h"

namespace heddle::optim {
namespace {

using kernel::Value;

constexpr std::int64_t kCpuBlockElements = 8192;
constexpr int kGpuThreads = 256;
constexpr int kGpuLanes = 4;
// Two tensors and three numbers for each of 64 members fit in CUDA's 4 KiB of arguments.
constexpr int kGpuMembers = 64;
// A launch costs a CPU little, and its compiler much.
constexpr int kCpuMembers = 16;
constexpr int kOtherBuffers = 4;
// Bounds each allocation of state, and so what laying it out again needs at once.
constexpr std::int64_t kMostLength = 1 << 27;
constexpr std::int64_t kMostBytesAnElement = 32;

bool is_serial(const Target& target) { return target.has(Feature::serial_blocks); }

/// A GPU's block takes one piece. In a loop, its compiler would keep every member's address in
/// registers.
std::int64_t block_elements(const Target& target) {
  return is_serial(target) ? kCpuBlockElements : std::int64_t{kGpuThreads} * kGpuLanes;
}

int most_members(const Target& target) {
  const int usual = is_serial(target) ? kCpuMembers : kGpuMembers;
  if (target.max_buffers == 0) return usual;
  return std::clamp((target.max_buffers - kOtherBuffers) / 2, 1, usual);
}

/// The last member is repeated up to this count, so that few kernels serve every bundle.
std::size_t padded_members(const Target& target, std::size_t members) {
  const std::size_t most = most_members(target);
  return members <= 4 ? std::min<std::size_t>(4, most) : most;
}

int piece_lanes() {
  const Target& target = kernel::target();
  return is_serial(target) ? target.vector_bytes / 4 : kGpuLanes;
}

}  // namespace

bool Bundle::has_room(const Target& target, std::int64_t count) const {
  const std::int64_t most =
      target.max_buffer_bytes == 0
          ? kMostLength
          : std::min(kMostLength, target.max_buffer_bytes / kMostBytesAnElement);
  return members_.empty() ||
         (std::ssize(members_) < most_members(target) && length_ + count <= most);
}

void Bundle::add(const Target& target, std::int64_t count) {
  constexpr std::int64_t kLine = 32;
  members_.push_back({count, length_, blocks_});
  // On a GPU, each element after the last whole vector takes a thread.
  const std::int64_t places = count + (is_serial(target) ? 0 : count % kGpuLanes * (kGpuLanes - 1));
  blocks_ += std::max<std::int64_t>(ceil_div(places, block_elements(target)), 1);
  length_ += round_up(count, kLine);
}

Sweep& Sweep::members(const char* name, std::span<const Tensor> tensors, bool writes) {
  const Tensor& stand_in = *std::ranges::find_if(tensors, &Tensor::defined);
  for (std::size_t i = 0; i < padded_members(stand_in.device().target(), tensors.size()); ++i) {
    const bool is_given = i < tensors.size() && tensors[i].defined();
    if (!is_given) inactive_ |= std::uint64_t{1} << i;
    operands_.push_back({name, is_given ? tensors[i] : stand_in, writes});
  }
  return *this;
}

Sweep& Sweep::array(const char* name, const Tensor& tensor, bool writes) {
  if (tensor.defined()) operands_.push_back({name, tensor, writes});
  return *this;
}

void Sweep::run() {
  tensors::Queue& queue = tensors::queue_of(operands_.at(0).tensor);
  const Target& target = queue.device().target();
  const std::vector<Bundle::Member>& members = bundle_.members();
  for (std::size_t i = 0; i < padded_members(target, members.size()); ++i) {
    const Bundle::Member member =
        i < members.size() ? members[i] : Bundle::Member{0, 0, bundle_.blocks()};
    arguments_.count("first_block", member.first_block);
    arguments_.size("count", member.count).size("offset", member.offset);
  }
  arguments_.size("length", bundle_.length());
  arguments_.size("inactive", static_cast<std::int64_t>(inactive_));

  const NoGrad untaped;
  tensors::Primitive call("optimizer", {}, /*only_moves=*/true);
  tensors::Record record{"optimizer"};
  for (const auto& [name, tensor, writes] : operands_) {
    tensors::Region flat = tensors::region_of(tensor);
    flat.shape = {tensor.numel()};
    flat.strides = {1};
    if (writes) call.will_write(tensor);
    if (writes) record.writes.push_back(flat);
    record.reads.push_back(std::move(flat));
  }
  record.call = [&](const Stream& stream, tensors::Views /*writes*/, tensors::Views all) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Operand& operand = operands_[i];
      operand.writes ? arguments_.out(operand.name, all[i]) : arguments_.in(operand.name, all[i]);
    }
    family_.launch(stream, {}, {.block = is_serial(target) ? 1 : kGpuThreads},
                   {.blocks = bundle_.blocks()}, arguments_);
  };
  queue.run(std::move(record));
  for (const Operand& operand : operands_) {
    if (operand.writes) ++tensors::region_of(operand.tensor).storage->version;
  }
}

Stretch::Stretch(const libs::Inputs& inputs) : inputs_(inputs) {
  const std::vector<Value> counts = inputs.scalars("count");
  const std::vector<Value> offsets = inputs.scalars("offset");
  branch([&](int member) {
    member_ = member;
    count_ = counts[member];
    offset_ = offsets[member];
    start_ = cast(kernel::block_index() - first_blocks_[member], DType::i64);
  });
  start_ *= block_elements(kernel::target());
}

Value Stretch::is_active() const { return ((inputs_.scalar("inactive") >> member_) & 1) == 0; }

Stretch::Sum::Sum(DType dtype)
    : singles_(kernel::constant(dtype, 0)), vectors_(splat(singles_, piece_lanes())) {}

void Stretch::branch(const std::function<void(int)>& leaf) const {
  const std::function<void(int, int)> among = [&](int first, int end) {
    if (end - first == 1) return leaf(first);
    const int middle = (first + end) / 2;
    kernel::if_(
        kernel::block_index() < first_blocks_[middle], [&] { among(first, middle); },
        [&] { among(middle, end); });
  };
  among(0, static_cast<int>(first_blocks_.size()));
}

void Stretch::for_each_piece(const std::function<void(const Piece&)>& visit) const {
  const int lanes = piece_lanes();
  const Value whole = count_ & -lanes;
  if (is_serial(kernel::target())) {
    const Value end = min(count_, start_ + kCpuBlockElements);
    for (const Value index : range(start_, min(whole, end), lanes).unroll(1))
      visit(Piece(*this, index, lanes));
    for (const Value index : range(whole, end).unroll(1)) visit(Piece(*this, index, 1));
    return;
  }
  // The threads after the last vector take one element each.
  const Value index = start_ + kernel::thread_index() * lanes;
  const Value single = whole + (index - whole) / lanes;
  kernel::if_(
      index < whole, [&] { visit(Piece(*this, index, lanes)); },
      [&] { kernel::if_(single < count_, [&] { visit(Piece(*this, single, 1)); }); });
}

Value Stretch::Piece::load_member(const char* name, DType dtype) const {
  const std::vector<libs::Array> all = stretch_.inputs_.arrays(name);
  kernel::Variable loaded = kernel::constant(Type(all[0].dtype(), lanes_), 0);
  stretch_.branch(
      [&](int member) { loaded = all[member].load({index_}, lanes_, {.aligned = true}); });
  return cast(loaded, dtype);
}

void Stretch::Piece::store_member(const char* name, const Value& value) const {
  const std::vector<libs::Array> all = stretch_.inputs_.arrays(name);
  const Value rounded = cast(value, all[0].dtype());
  stretch_.branch([&](int member) { all[member].store({index_}, rounded, {.aligned = true}); });
}

Value Stretch::Piece::flat_index(int array) const {
  return index_ + (stretch_.offset_ + stretch_.inputs_.scalar("length") * array);
}

Value Stretch::Piece::load(const char* name, int array) const {
  return stretch_.inputs_.array(name).load({flat_index(array)}, lanes_, {.aligned = true});
}

void Stretch::Piece::store(const char* name, const Value& value, int array) const {
  stretch_.inputs_.array(name).store({flat_index(array)}, value, {.aligned = true});
}

}  // namespace heddle::optim
