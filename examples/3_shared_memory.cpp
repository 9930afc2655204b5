// Lesson 3: the threads of a block work together through shared memory and barriers.
#include <heddle/kernel.h>

#include <cstdio>
#include <numeric>

using namespace heddle;
using namespace heddle::kernel;

constexpr int kSide = 16;

// Each block turns one square. Going through shared memory lets neighbouring threads touch
// neighbouring elements both when they read and when they write.
void transpose(InView<int, 2> from, OutView<int, 2> to) {
  constexpr int kPitch = kSide + 1;  // Puts a column's elements in different banks.
  Shared<int> square(kSide * kPitch);
  auto x = thread_index(0);
  auto y = thread_index(1);
  auto top = block_index(1) * kSide;
  auto left = block_index(0) * kSide;

  square[y * kPitch + x] = from.load_or({top + y, left + x}, 0);
  barrier();  // Every thread has to get here, so none may return early.
  if_(to.contains({left + y, top + x}), [&] { to(left + y, top + x) = square[x * kPitch + y]; });
}

// Reductions and scans are ready made, with their own shared memory and barriers.
void keep_positive(In<int> numbers, Out<int> kept, Out<int> count) {
  auto number = numbers.load_or(thread_index(), 0);
  auto places = block_scan(cast<int>(number > 0));
  if_(number > 0, [&] { kept[places.exclusive] = number; });
  if_(thread_index() == 0, [&] { count[0] = places.total; });
}

int main() {
  constexpr int kRows = 37;
  constexpr int kColumns = 50;
  const Device device = Device::best();

  std::vector<int> numbers(std::size_t{kRows} * kColumns);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Buffer<int> turned = device.allocate<int>(std::ssize(numbers));
  Kernel{"transpose", {.block = {kSide, kSide}}, transpose}.launch(
      device.stream(), {.threads = {kColumns, kRows}},
      View(device.upload(numbers), {kRows, kColumns}), View(turned, {kColumns, kRows}));
  const std::vector<int> result = turned.download();
  int wrong = 0;
  for (const int i : numbers) wrong += result[i % kColumns * kRows + i / kColumns] != i ? 1 : 0;
  std::printf("transpose: %d wrong\n", wrong);

  const Buffer<int> kept = device.allocate<int>(9);
  const Buffer<int> count = device.allocate<int>(1);
  Kernel{"keep_positive", keep_positive}.launch(
      device.stream(), {.blocks = 1}, device.upload(std::vector{3, 1, 4, -1, 5, -9, 2, 6, 0}), kept,
      count);
  std::printf("kept:");
  for (const int number : kept.slice(0, count.download()[0]).download()) std::printf(" %d", number);
  std::printf("\n");
}
