#include "kernel/rehearsal.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>
#include <vector>

#include "runtime/capture_aside.h"
#include "runtime/program.h"

namespace heddle::kernel {
namespace {

// A compiler takes a few hundred megabytes.
constexpr std::size_t kMostCompilers = 16;

struct Rehearsal {
  Stream stream;
  std::map<const void*, std::vector<std::vector<ArgumentClass>>> signatures = {};
  std::vector<std::function<void()>> compiles = {};
};

thread_local Rehearsal* current_rehearsal = nullptr;

bool succeeds(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

bool is_rehearsing(const Stream& stream) {
  return current_rehearsal != nullptr && current_rehearsal->stream == stream &&
         runtime::is_capturing(stream);
}

void put_off(const void* kernel, const std::vector<ArgumentClass>& signature,
             std::function<void()> compile) {
  auto& seen = current_rehearsal->signatures[kernel];
  if (std::ranges::count(seen, signature) > 0) return;
  seen.push_back(signature);
  current_rehearsal->compiles.push_back(std::move(compile));
}

void rehearse(const Stream& stream, const std::function<void()>& work) {
  Rehearsal rehearsal{stream};
  Rehearsal* const outer = std::exchange(current_rehearsal, &rehearsal);
  succeeds([&] {
    runtime::capture_aside(stream, [&] {
      work();
      return std::vector<AnyBuffer>();
    });
  });
  current_rehearsal = outer;

  const auto& compiles = rehearsal.compiles;
  std::atomic<std::size_t> next = 0;
  const auto compile_some = [&] {
    for (std::size_t i = next++; i < compiles.size() && succeeds(compiles[i]);) i = next++;
  };
  const std::size_t threads =
      std::min({compiles.size(), kMostCompilers, std::size_t{std::thread::hardware_concurrency()}});
  std::vector<std::jthread> helpers;
  for (std::size_t i = 1; i < threads; ++i) succeeds([&] { helpers.emplace_back(compile_some); });
  compile_some();
}

}  // namespace heddle::kernel
