#include "dist/control/assembly.h"

#include <unistd.h>

#include <heddle/dist/group.h>

#include <thread>

#include "base/fail.h"
#include "base/hash.h"
#include "dist/control/coordinator.h"
#include "dist/control/messages.h"

namespace heddle::dist {
namespace {

constexpr std::chrono::milliseconds kRetry{50};
// What holds rank 0's port answers at once, if it is a job.
constexpr std::chrono::seconds kOwnerAnswers{2};

std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// Takes the links of the higher ranks, which may have the roster before this one does.
class Doorman : public std::enable_shared_from_this<Doorman> {
 public:
  explicit Doorman(std::shared_ptr<Mesh> mesh) : mesh_(std::move(mesh)) {}

  void accept(const std::shared_ptr<Link>& link) {
    const auto self = shared_from_this();
    link->handle({[self, link](std::string_view bytes) {
      read_message(*link, bytes, [&](const Message& hello) {
        self->callers_.push_back({link, hello.at("rank"), hello.at("token")});
        self->admit_callers();
      });
    }});
  }

  /// On the network's thread, as `accept` is.
  void set_token(std::string token) {
    token_ = std::move(token);
    admit_callers();
  }

 private:
  struct Caller {
    std::shared_ptr<Link> link;
    int rank;
    std::string token;
  };

  void admit_callers() {
    if (token_.empty()) return;
    for (const auto& [link, rank, token] : std::exchange(callers_, {})) {
      if (token != token_ || !mesh_->attach(rank, link)) link->close();
    }
  }

  const std::shared_ptr<Mesh> mesh_;
  std::string token_;
  std::vector<Caller> callers_;
};

/// What the coordinator has said on one link.
struct Answers {
  std::mutex mutex;
  std::condition_variable changed;
  Message latest = Message::object();
  bool is_final = false;
};

class Applicant {
 public:
  Applicant(Network& network, const std::shared_ptr<Mesh>& mesh, const Rendezvous& job)
      : network_(network),
        doorman_(std::make_shared<Doorman>(mesh)),
        job_(job),
        deadline_(after(mesh->timeout())) {}

  /// Gives the message with the roster.
  Message apply() {
    while (true) {
      const std::optional<std::string> deafness = start_coordinator();
      Message answer = ask(deafness ? std::min(deadline_, after(kOwnerAnswers)) : deadline_);
      if (answer.contains("roster")) return answer;
      if (answer.contains("refused")) give_up("was refused", answer["refused"]);
      if (answer.contains("waiting")) {
        obstacle_ = answer["waiting"];
        has_been_heard_ = true;
      } else if (deafness && (!has_been_heard_ || Clock::now() >= deadline_)) {
        give_up("cannot begin", *deafness + "; choose another, as with HEDDLE_DIST_PORT");
      }
      if (Clock::now() >= deadline_) give_up("timed out", obstacle_);
      std::this_thread::sleep_for(kRetry);
      heed_interrupt();
    }
  }

 private:
  [[noreturn]] void give_up(const char* how, const std::string& why) const {
    fail<DistError>("rendezvous: rank {} {} at {}:{}: {}", job_.rank, how, job_.address, job_.port,
                    why);
  }

  /// Gives the reason if this is rank 0, and cannot listen.
  std::optional<std::string> start_coordinator() {
    if (job_.rank != 0 || coordinates_) return {};
    try {
      coordinate(network_, job_, token_);
      coordinates_ = true;
      return {};
    } catch (const IoError& error) {
      return error.what();
    }
  }

  Message ask(Clock::time_point deadline) {
    std::shared_ptr<Link> link;
    try {
      link = network_.dial(job_.address, job_.port, deadline);
      if (port_ == 0) open_door(link->own_host());
    } catch (const IoError& error) {
      if (!has_been_heard_) obstacle_ = fmt::format("rank 0 is not there: {}", error.what());
      return Message::object();
    }
    const auto answers = std::make_shared<Answers>();
    const auto take = [answers, doorman = doorman_](const Message& message) {
      if (message.contains("roster")) doorman->set_token(message.at("token"));
      const std::scoped_lock lock(answers->mutex);
      answers->latest = message;
      answers->is_final = !message.contains("waiting");
      answers->changed.notify_all();
    };
    const auto end = [answers] {
      const std::scoped_lock lock(answers->mutex);
      answers->is_final = true;
      answers->changed.notify_all();
    };
    link->handle({[link, take](std::string_view bytes) { read_message(*link, bytes, take); }, end,
                  kLargestRoster});
    post(*link, {{"heddle", kProtocol},
                 {"job", job_.job_id},
                 {"rank", job_.rank},
                 {"size", job_.world_size},
                 {"machine", machine_name()},
                 {"process", getpid()},
                 {"port", port_},
                 {"token", token_}});
    std::unique_lock lock(answers->mutex);
    wait_until(answers->changed, lock, deadline, [&] { return answers->is_final; });
    if (!answers->latest.contains("roster")) link->close();
    return answers->latest;
  }

  void open_door(const std::string& host) {
    port_ = network_.listen(host, is_loopback(host) && !is_loopback(job_.address), 0,
                            [doorman = doorman_](const auto& link) { doorman->accept(link); });
  }

  static constexpr std::size_t kLargestRoster = 1 << 20;

  Network& network_;
  const std::shared_ptr<Doorman> doorman_;
  const Rendezvous& job_;
  const Clock::time_point deadline_;
  const std::string token_ = random_id();
  bool coordinates_ = false;
  bool has_been_heard_ = false;
  int port_ = 0;
  std::string obstacle_ = "what listens there is no Heddle job";
};

}  // namespace

Seating assemble(Network& network, const std::shared_ptr<Mesh>& mesh,
                 const Rendezvous& rendezvous) {
  const Message answer = Applicant(network, mesh, rendezvous).apply();
  const Clock::time_point deadline = after(mesh->timeout());
  Seating seating;
  try {
    const Message& roster = answer.at("roster");
    const Message& own = roster.at(rendezvous.rank);
    seating.host = own.at("host");
    for (int rank = 0; rank < rendezvous.rank; ++rank) {
      const Message& other = roster.at(rank);
      if (other.at("machine") == own.at("machine")) ++seating.local_rank;
      const auto link = network.dial(other.at("host"), other.at("port"), deadline);
      post(*link, {{"rank", rendezvous.rank}, {"token", answer.at("token")}});
      mesh->attach(rank, link);
    }
  } catch (const IoError& error) {
    mesh->fail(fmt::format("rank {} {}", rendezvous.rank, error.what()));
  } catch (const Message::exception&) {
    mesh->fail("the roster from rank 0 makes no sense");
  }
  mesh->await_links(deadline);
  return seating;
}

}  // namespace heddle::dist
