// The C++ interface, with threads as ranks. The Python tests have real processes.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <heddle/dist.h>
#include <heddle/nn.h>
#include <heddle/train.h>

#include <thread>

#include "support/errors.h"

namespace heddle::dist {
namespace {

using test::fails_with;
using testing::ElementsAre;

int free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), size), 0);
  EXPECT_EQ(getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size), 0);
  close(probe);
  return ntohs(address.sin_port);
}

void on_ranks(int count, const std::function<void(const Group&)>& work) {
  const int port = free_port();
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int rank = 0; rank < count; ++rank) {
    threads.emplace_back([=, &work] {
      EXPECT_NO_THROW(
          work(Group({.port = port, .rank = rank, .world_size = count}, {.device = "cpu"})));
    });
  }
}

TEST(Group, RunsCollectives) {
  on_ranks(3, [](const Group& world) {
    const Tensor own = tensor({world.rank() + 1});
    const Tensor all = empty({3}, {DType::i32});
    world.all_gather(all, own);
    EXPECT_THAT(all.to_vector<int>(), ElementsAre(1, 2, 3));
    world.gather(world.rank() == 1 ? all.zero_() : Tensor(), own, 1);
    Work work = world.all_reduce(all, Reduce::prod, /*async=*/true);
    EXPECT_THAT(all.to_vector<int>(), ElementsAre(1, 2, 3));
    work = {};
    EXPECT_THAT(all.to_vector<int>(), ElementsAre(1, 8, 27));
  });
}

TEST(Group, ASubgroupKeepsItsOrderAndCanBeDivided) {
  on_ranks(4, [](const Group& world) {
    const std::optional<Group> three = world.subgroup({3, 0, 2});
    ASSERT_EQ(three.has_value(), world.rank() != 1);
    if (!three) return;
    const Tensor own = tensor({world.rank()});
    EXPECT_THAT(all_gather(own, *three).to_vector<int>(), ElementsAre(3, 0, 2));
    if (const std::optional<Group> two = three->subgroup({2, 0})) {
      EXPECT_THAT(two->world_ranks(), ElementsAre(2, 3));
      EXPECT_EQ(broadcast(own, *two, 1).item<int>(), 3);
    }
  });
}

TEST(Group, DroppingItLeavesTheJob) {
  on_ranks(2, [](const Group& world) {
    if (world.rank() == 0) return;
    EXPECT_THAT([&] { world.all_reduce(ones({2})); }, fails_with<DistError>("rank 0 has left"));
  });
}

TEST(Group, ClosingThrowsWhatADroppedWorkCouldNot) {
  on_ranks(2, [](const Group& world) {
    if (world.rank() == 0) return world.recv(ones({1}), 1).wait();
    world.send(ones({1}), 0);
    EXPECT_THAT(
        [&] {
          world.all_reduce(ones({2}), Reduce::sum, /*async=*/true);
          world.close();
        },
        fails_with<DistError>("rank 0 has left"));
  });
}

TEST(Group, AnExceptionDoesNotWaitForAnOpenCall) {
  on_ranks(2, [](const Group& world) {
    const Group other = *world.subgroup({0, 1});
    if (world.rank() == 1) {
      EXPECT_THAT([&] { other.barrier(); }, fails_with<DistError>("rank 0 stopped on an error"));
      return;
    }
    EXPECT_THAT(
        [&] {
          const Work work = world.recv(ones({1}), 1, /*async=*/true);
          throw Error("its own");
        },
        fails_with("its own"));
  });
}

TEST(DataParallel, WeighsTheRanks) {
  on_ranks(3, [](const Group& world) {
    nn::Module model;
    const Tensor weight = model.register_parameter("weight", full({1}, 1.0 + world.rank()));
    train::DataParallel replicas(model, world);
    optim::Optimizer optimizer(model.parameters(), optim::SGD{.lr = 1}, {}, world);
    const Tensor loss = world.rank() == 0 ? Tensor() : sum(weight * 3 * world.rank());
    EXPECT_EQ(replicas.backward(loss, world.rank()).item<float>(), 5);
    optimizer.step();
    EXPECT_EQ(weight.item<float>(), -4);
  });
}

}  // namespace
}  // namespace heddle::dist
