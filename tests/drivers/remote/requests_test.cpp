// Frames that Heddle's own client and worker would never send.
#include <fmt/format.h>

#include "drivers/remote/served.h"
#include "drivers/remote/transport.h"
#include "ir/encoding.h"
#include "support/mutations.h"

namespace heddle {
namespace {

using drivers::remote::Answer;
using drivers::remote::ArgumentTag;
using drivers::remote::CommandTag;
using drivers::remote::Request;
using Frames = std::vector<std::string>;

template <class... Fields>
std::string frame_of(const Fields&... fields) {
  return ir::Writer()(fields...).bytes();
}

/// Stands in for a device that trusts its caller: it writes to all the memory that a launch names,
/// so that a range past an allocation shows under AddressSanitizer, and it runs no kernel.
class TrustingDriver : public test::ScriptedDriver {
 public:
  TrustingDriver() {
    target_.set(Feature::tensor_copy);
    target_.set(Feature::clusters);
    has_graphs = true;
  }

  const Target& target() const override { return target_; }
  bool stages_transfers() const override { return false; }
  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    return ScriptedDriver::allocate((bytes + 255) / 256 * 256);
  }
  void write(runtime::DriverStream& stream, Range destination, const void* source) override {
    ScriptedDriver::write(stream, destination, source);
    synchronize(stream);
  }
  void submit(runtime::DriverStream& stream, const runtime::Command& command) override {
    const auto* launch = std::get_if<runtime::Launch>(&command);
    if (launch == nullptr) return ScriptedDriver::submit(stream, command);
    for (const runtime::Argument& argument : launch->arguments) {
      const auto* map = std::get_if<runtime::TensorMap>(&argument);
      const Range* range = map != nullptr ? &map->range : std::get_if<Range>(&argument);
      if (range != nullptr && range->bytes > 0)
        ScriptedDriver::submit(stream, runtime::Zero{*range});
    }
  }

 private:
  Target target_ = ScriptedDriver::target();
};

class Requests : public Served {
 protected:
  // The handles that `opening` makes.
  static constexpr int kStream = 1;
  static constexpr int kMemory = 2;
  static constexpr int kKernel = 3;
  static constexpr int kBytes = 1024;

  Requests() {
    // One client at a time, as the driver is not thread-safe.
    serve({.devices = {runtime::open_device("trusting", std::unique_ptr<runtime::Driver>(driver))},
           .client_memory_bytes = kMiB});
  }

  /// A scalar, an aligned buffer and a tensor map, in clusters of two.
  static ir::Kernel header() {
    ir::Kernel kernel{.name = "sample", .cluster = 2};
    for (const ir::Kind kind : {ir::Kind::data, ir::Kind::global, ir::Kind::tensor_map})
      kernel.parameters.push_back({kernel.add_value(DType::f32, kind), true, true});
    return kernel;
  }
  static Frames opening() {
    return {drivers::remote::Greeting{kToken, "trusting:0", 30}.encode(),
            frame_of(Request::create_stream, kStream, 0),
            frame_of(Request::allocate, kMemory, kBytes),
            frame_of(Request::compile, kKernel, ir::encode(header()))};
  }

  struct Launch {
    int kernel = kKernel;
    std::int64_t blocks = 2;
    int shared = 0;
    int arguments = 3;
    ArgumentTag first = ArgumentTag::scalar;
    int offset = 16;
    int rows = 4;

    std::string command() const {
      return frame_of(CommandTag::launch, kernel, blocks, 1, 1, shared, false, arguments, first, 7,
                      ArgumentTag::range, kMemory, offset, 64) +
             frame_of(ArgumentTag::tensor_map, kMemory, 0, kBytes, DType::f32, 2, 0, 0, 64, 1, 8,
                      rows, 64, 2);
    }
  };
  static std::string submitted(const Launch& launch) {
    return frame_of(Request::submit, kStream) + launch.command();
  }

  /// Every kind of request, validly. The graph outlives the handles of what it uses.
  static Frames whole_session() {
    Frames frames = opening();
    frames.insert(
        frames.end(),
        {frame_of(Request::memory_info),
         frame_of(Request::forget, kMemory, 0, kBytes),
         frame_of(Request::write, kStream, kMemory, 1020, 4, "abcd"),
         frame_of(Request::record, kStream, 4),
         frame_of(Request::submit, kStream, CommandTag::copy, kMemory, 0, 4, kMemory, 1020, 4),
         frame_of(Request::read, kStream, kMemory, 0, 4),
         submitted({}),
         frame_of(Request::run, kStream, CommandTag::zero, kMemory, 512, 512),
         frame_of(Request::instantiate, 5, 1) + Launch{}.command(),
         frame_of(Request::release, kMemory),
         frame_of(Request::release, kKernel),
         frame_of(Request::run_graph, kStream, 5),
         frame_of(Request::record, kStream, 6),
         frame_of(Request::wait, kStream, 4),
         frame_of(Request::await_event, 4),
         frame_of(Request::seconds_between, 4, 6),
         frame_of(Request::replay, kStream, 5),
         frame_of(Request::release, 5),
         frame_of(Request::synchronize, kStream),
         frame_of(Request::release, kStream)});
    return frames;
  }

  /// Sends the frames and then one that ends the session. Gives all the answers, end to end.
  std::string answers_to(const Frames& frames) const {
    std::string answers;
    {
      const test::Socket socket = test::Socket::connect(worker->port());
      for (const std::string& frame : frames) socket.send(frame);
      socket.send(frame_of(99));
      while (const auto answer = socket.receive()) answers += *answer;
    }
    EXPECT_TRUE(all_is_freed());
    EXPECT_EQ(driver->held_bytes, 0);
    return answers;
  }
  std::string answers_after_opening(const std::string& request) const {
    Frames frames = opening();
    frames.push_back(request);
    return answers_to(frames);
  }
  /// Matches the answers of a session that only its last frame ended.
  static auto ran_to_the_end() { return testing::HasSubstr("its kind is 99"); }

  TrustingDriver* driver = new TrustingDriver;
};

TEST_F(Requests, OfEveryKindAreServed) {
  EXPECT_THAT(answers_to(whole_session()),
              testing::AllOf(testing::HasSubstr(frame_of(Answer::data, kStream, "abcd")),
                             ran_to_the_end()));
  EXPECT_EQ(driver->replays, 2);
}

TEST_F(Requests, WithABadHandleOrSizeEndTheSession) {
  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  const std::string copy = frame_of(Request::submit, kStream, CommandTag::copy);
  const std::pair<std::string, std::string> cases[] = {
      {frame_of(Request::synchronize, 77), "the handle 77 is no stream"},
      {frame_of(Request::synchronize, kMemory), "the handle 2 is no stream"},
      {frame_of(Request::synchronize, kStream, 0), "follow its end"},
      {frame_of(Request::synchronize), "it ends where"},
      {frame_of(Request::wait, kStream, kStream), "is no event"},
      {frame_of(Request::replay, kStream, kKernel), "is no graph"},
      {frame_of(Request::release, 77), "is no object"},
      {frame_of(Request::allocate, kMemory, 8), "the handle 2 is in use"},
      {frame_of(Request::allocate, 9, -1), "an allocation's size is -1"},
      {frame_of(Request::allocate, 9, kHuge), "an allocation's size"},
      {frame_of(Request::read, kStream, 0, 0, 4), "the handle 0 is no memory"},
      {frame_of(Request::read, kStream, kMemory, -4, 4), "a range's offset is -4"},
      {frame_of(Request::read, kStream, kMemory, kBytes - 3, 4), "a range's size is 4"},
      {frame_of(Request::read, kStream, kMemory, 8, kHuge), "a range's size"},
      {frame_of(Request::write, kStream, kMemory, 0, 8, "abcd"), "4 bytes for a range of 8"},
      {copy + frame_of(kMemory, 0, 4, kMemory, 64, 8), "8 bytes of source for 4"},
      {copy + frame_of(kMemory, 0, 8, kMemory, 4, 8), "overlap"},
      {frame_of(Request::instantiate, 9, 1'000'000), "a count of commands"},
      {submitted({.kernel = kMemory}), "is no kernel"},
      {submitted({.blocks = 0}), "a count of blocks is 0"},
      {submitted({.blocks = kHuge - 1}), "a count of blocks"},
      {submitted({.blocks = 3}), "not whole clusters"},
      {submitted({.shared = 1025}), "the dynamic shared memory is 1025"},
      {submitted({.arguments = 2}), "the count of arguments is 2"},
      {submitted({.first = ArgumentTag::range}), "not of its parameter's kind"},
      {submitted({.offset = 4}), "aligned to 16 bytes"},
      {submitted({.offset = 1008}), "a range's size is 64"},
      {submitted({.rows = 5}), "a tensor map reaches past its 1024 bytes"}};
  for (const auto& [request, problem] : cases) {
    EXPECT_THAT(answers_after_opening(request),
                testing::AllOf(testing::HasSubstr(problem), testing::Not(ran_to_the_end())));
  }
}

TEST_F(Requests, CannotNameAnotherClientsMemory) {
  serve();
  const auto x = open().upload(Ints{1, 2});
  for (int handle = 1; handle <= 4; ++handle) {
    const test::Socket socket = test::Socket::connect(worker->port());
    socket.send(drivers::remote::Greeting{kToken, "cpu", 30}.encode());
    socket.send(frame_of(Request::release, handle));
    std::string answers;
    while (const auto answer = socket.receive()) answers += *answer;
    EXPECT_THAT(answers, testing::HasSubstr("is no object of this client"));
  }
  EXPECT_THAT(x.download(), ElementsAre(1, 2));
}

TEST_F(Requests, WithUnfitKernelsGetAnErrorAndReachNoCompiler) {
  const auto expect_error = [&](const ir::Kernel& kernel, const std::string& problem) {
    const std::string request = frame_of(Request::compile, 9, ir::encode(kernel));
    EXPECT_THAT(answers_after_opening(request),
                testing::AllOf(testing::HasSubstr(problem), ran_to_the_end()));
  };
  expect_error({.body = {.nodes = {{ir::Op::negate, {5}}}}}, "used where it is not defined");
  expect_error({.block = {2048, 1, 1}}, "past the limit of 1024");
  expect_error({.body = {.nodes = {{ir::Op::copy_commit}}}}, "needs async_copy");
  expect_error({.messages = {"hello"}, .body = {.nodes = {{ir::Op::print, {}, {0}}}}},
               "print must be lowered");
}

TEST_F(Requests, PastTheLargestFrameEndTheSessionAtItsHeader) {
  const test::Socket socket = test::Socket::connect(worker->port());
  for (const std::string& frame : opening()) socket.send(frame);
  socket.send_bytes(std::string_view("\x01\x00\x00\x01", 4));
  while (socket.receive()) continue;
  EXPECT_TRUE(all_is_freed());
  EXPECT_THAT(log(), testing::HasSubstr("a frame of 16777217 bytes is past the limit of 16777216"));
}

TEST_F(Requests, ForTooManyKernelsAndGraphsGetAnError) {
  Frames frames = opening();
  for (int i = 0; i < 8'192; ++i) frames.push_back(frame_of(Request::instantiate, 10 + i, 0));
  EXPECT_THAT(answers_to(frames), testing::HasSubstr("256 MiB of kernels and graphs"));
}

TEST_F(Requests, ThatAreDamagedHarmNoOneAndLeaveNothing) {
  const Frames valid = whole_session();
  const int cases = test::fuzz_cases(400);
  int survived = 0;
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Frames frames = valid;
    std::string& victim = frames[random() % frames.size()];
    if (seed % 4 == 0) {
      victim.swap(frames[1 + random() % (frames.size() - 1)]);
    } else {
      victim = test::mutated(victim, random);
    }
    survived += testing::Value(answers_to(frames), ran_to_the_end()) ? 1 : 0;
  }
  EXPECT_GT(survived, cases / 20);
  EXPECT_LT(survived, cases);
  EXPECT_THAT(answers_to(valid), ran_to_the_end());
}

TEST_F(Requests, WhoseFramingIsDamagedHarmNoOne) {
  std::string valid;
  for (const std::string& frame : whole_session())
    valid += std::string{static_cast<char>(frame.size()), '\0', '\0', '\0'} + frame;
  for (int seed = 0; seed < test::fuzz_cases(100) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::string bytes = test::mutated(valid, random);
    const test::Socket socket = test::Socket::connect(worker->port());
    for (std::size_t sent = 0, piece = 0; sent < bytes.size(); sent += piece) {
      piece = 1 + random() % 60;
      socket.send_bytes(std::string_view(bytes).substr(sent, piece));
    }
    socket.stop_sending();
    while (socket.receive()) continue;
    EXPECT_TRUE(all_is_freed());
  }
  EXPECT_THAT(answers_to(whole_session()), ran_to_the_end());
}

using Answers = Served;

/// A false worker gives what opening a device and reading from it need, with one frame damaged.
TEST_F(Answers, ThatAreDamagedAreErrorsOfTheDevice) {
  ir::Writer welcome;
  ir::write_target(welcome(Answer::reply), Target{});
  const Frames valid{welcome("false", false, true, 30).bytes(),
                     frame_of(Answer::reply, kMiB, kMiB),
                     frame_of(Answer::reply),
                     frame_of(Answer::reply, true, 256),
                     frame_of(Answer::data, 1, "abcd"),  // The stream has the first handle.
                     frame_of(Answer::reply)};
  int refused = 0;
  for (int seed = 0; seed < test::fuzz_cases(60); ++seed) {
    std::mt19937 random(seed);
    Frames frames = valid;
    if (seed > 0)
      frames[seed % frames.size()] = test::mutated(frames[seed % frames.size()], random);
    const test::Socket door = test::Socket::listen();
    const std::jthread false_worker([&] {
      const std::optional<test::Socket> client = door.accept();
      for (std::size_t i = 0; i < frames.size(); ++i) {
        std::optional<std::string> request = client->receive();
        while (request && request->empty()) request = client->receive();
        client->send(frames[i]);
        if (frames[i] != valid[i]) break;  // It may answer nothing, and leave the client waiting.
      }
      client->stop_sending();
      while (client->receive()) continue;
    });
    try {
      // Each has a name of its own, as a port may be given out twice.
      const Device device(fmt::format("remote://127.0.0.1:{}/false:{}", door.port(), seed));
      const std::vector<char> bytes = device.allocate<char>(4).download();
      EXPECT_TRUE(seed > 0 || std::string(bytes.begin(), bytes.end()) == "abcd");
    } catch (const Error& error) {
      EXPECT_GT(seed, 0) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 20);
}

}  // namespace
}  // namespace heddle
