#include "drivers/webgpu/transfers.h"

#include <algorithm>
#include <cstring>

#include "base/math.h"
#include "ir/term.h"

namespace heddle::drivers::webgpu {
namespace {

using runtime::Range;

constexpr int kTransferThreads = 256;
// Two of these, side by side, fit in any adapter's binding.
constexpr std::int64_t kLongestKernelCopy = 32 << 20;

/// Sets each element of its first parameter from the bytes of its second, a buffer or a u32.
ir::Kernel transfer_kernel(const char* name, DType element, ir::Kind source_kind) {
  using ir::Op;
  ir::Kernel kernel{.name = name, .block = {kTransferThreads, 1, 1}};
  const bool copies = source_kind == ir::Kind::global;
  const ir::ValueId destination = kernel.add_value(element, ir::Kind::global);
  const ir::ValueId source = kernel.add_value(copies ? DType::u8 : DType::u32, source_kind);
  kernel.parameters = {{.value = destination, .writable = true}, {.value = source}};
  ir::Emitter out(kernel, kernel.body);
  const auto position = [&](Op op) { return ir::Term(out, out.emit(op, DType::i32, {}, {0})); };
  const ir::Term i = position(Op::block_index) * kTransferThreads + position(Op::thread_index);
  const ir::Term size(out, out.emit(Op::size, DType::i64, {destination}));
  out.when((i < size.cast(DType::i32)).id(), [&] {
    const int bytes = size_of(element);
    const ir::ValueId value =
        copies ? out.emit(Op::load, {DType::u8, bytes}, {source, (i * bytes).id()}, {0})
               : (ir::Term(out, source) >> (i * 8).as_unsigned()).cast(DType::u8).id();
    out.effect(Op::store, {destination, i.id(), out.bitcast(value, element)}, {0});
    return ir::Values{};
  });
  return kernel;
}

Range part_of(Range range, std::int64_t first, std::int64_t bytes) {
  return {range.memory, range.offset + first, bytes};
}

/// Calls `visit(first, bytes, is_whole)` for the range's whole words, and for what is at each end.
template <class Visit>
void split_at_words(Range range, Visit visit) {
  const std::int64_t head = std::min(range.bytes, round_up(range.offset, 4) - range.offset);
  const std::int64_t body = (range.bytes - head) / 4 * 4;
  if (body > 0) visit(head, body, true);
  if (head > 0) visit(0, head, false);
  if (head + body < range.bytes) visit(head + body, range.bytes - head - body, false);
}

}  // namespace

Transfers::Transfers(const Adapter& adapter, const Target& target, Queue& queue)
    : queue_(queue),
      copy_words_(adapter, target, transfer_kernel("copy_words", DType::u32, ir::Kind::global)),
      copy_bytes_(adapter, target, transfer_kernel("copy_bytes", DType::u8, ir::Kind::global)),
      set_bytes_(adapter, target, transfer_kernel("set_bytes", DType::u8, ir::Kind::data)) {}

void Transfers::run(const CompiledKernel& kernel, Range destination, runtime::Argument source,
                    std::int64_t threads) {
  const runtime::Launch launch{.kernel = &kernel,
                               .blocks = {ceil_div(threads, kTransferThreads), 1, 1},
                               .arguments = {destination, source}};
  kernel.run(kernel.bind(launch), queue_, nullptr);
}

void Transfers::copy(Range destination, Range source) {
  split_at_words(destination, [&](std::int64_t first, std::int64_t bytes, bool is_whole) {
    const Range to = part_of(destination, first, bytes);
    const Range from = part_of(source, first, bytes);
    if (!is_whole) return run(copy_bytes_, to, from, bytes);
    if (from.offset % 4 == 0 && from.memory != to.memory)
      return queue_.copy(slice_of(to), slice_of(from));
    for (std::int64_t done = 0; done < bytes; done += kLongestKernelCopy) {
      const std::int64_t count = std::min(kLongestKernelCopy, bytes - done);
      run(copy_words_, part_of(to, done, count), part_of(from, done, count), count / 4);
    }
  });
}

void Transfers::write(Range destination, const std::byte* source) {
  split_at_words(destination, [&](std::int64_t first, std::int64_t bytes, bool is_whole) {
    const Range to = part_of(destination, first, bytes);
    if (is_whole)
      return source != nullptr ? queue_.write(slice_of(to), source + first)
                               : queue_.clear(slice_of(to));
    runtime::ScalarBits few{0};
    if (source != nullptr) std::memcpy(&few.bits, source + first, bytes);
    run(set_bytes_, to, few, bytes);
  });
}

}  // namespace heddle::drivers::webgpu
