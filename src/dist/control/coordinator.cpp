#include "dist/control/coordinator.h"

#include <fmt/ranges.h>

#include "base/fail.h"
#include "dist/control/messages.h"

namespace heddle::dist {
namespace {

/// It lives on the network's thread.
class Coordinator : public std::enable_shared_from_this<Coordinator> {
 public:
  Coordinator(Rendezvous job, std::string token)
      : job_(std::move(job)), token_(std::move(token)), seats_(job_.world_size) {}

  void accept(const std::shared_ptr<Link>& link) {
    const auto self = shared_from_this();
    link->handle({[self, link](std::string_view bytes) {
      read_message(*link, bytes, [&](const Message& hello) { self->greet(link, hello); });
    }});
  }

 private:
  struct Seat {
    std::shared_ptr<Link> link;
    std::string machine;
    int process = 0;
    int port = 0;
  };

  bool is_vacant(int rank) const {
    return rank >= 0 && rank < job_.world_size && !seats_[rank].link;
  }

  std::string objection_to(const Message& hello) const {
    if (hello.at("heddle") != kProtocol) return "rank 0 has another version of Heddle";
    if (const std::string id = hello.at("job"); id != job_.job_id)
      return fmt::format("its job id is {:?}, but the job there is {:?}", id, job_.job_id);
    const int size = hello.at("size");
    const int rank = hello.at("rank");
    if (size != job_.world_size || rank < 0 || rank >= size)
      return fmt::format("its world size is {}, but the job's is {}", size, job_.world_size);
    if (const Seat& seat = seats_[rank]; seat.link)
      return fmt::format("rank {} is taken, by process {} on {}", rank, seat.process, seat.machine);
    return rank == 0 && hello.at("token") != token_ ? "rank 0 is taken" : "";
  }

  void greet(const std::shared_ptr<Link>& link, const Message& hello) {
    const std::string objection = objection_to(hello);
    // A rank may start again, or join its next job, before the rest of this one has gone.
    const bool has_gone = has_begun_ && is_vacant(hello.at("rank"));
    if (has_gone || !objection.empty()) {
      post(*link, has_gone ? Message{{"waiting", "an earlier job is still there"}}
                           : Message{{"refused", objection}});
      return link->close();
    }
    const int rank = hello.at("rank");
    seats_[rank] = {link, hello.at("machine"), hello.at("process"), hello.at("port")};
    link->handle({[](std::string_view) {},
                  [self = shared_from_this(), rank] {
                    self->seats_[rank].link = nullptr;
                    if (!self->has_begun_) self->tell_all();
                  }});
    tell_all();
  }

  void tell_all() {
    std::vector<int> missing;
    for (int rank = 0; rank < job_.world_size; ++rank) {
      if (!seats_[rank].link) missing.push_back(rank);
    }
    has_begun_ = missing.empty();
    const Message news = has_begun_ ? Message{{"roster", roster()}, {"token", token_}}
                                    : Message{{"waiting", name_ranks(missing) + " did not join"}};
    for (const Seat& seat : seats_) {
      if (seat.link) post(*seat.link, news);
    }
  }

  /// A machine's own name often resolves to loopback, which would mean nothing to the others.
  Message roster() const {
    std::string outer_host;
    for (const Seat& seat : seats_) {
      if (!is_loopback(seat.link->peer_host())) outer_host = seat.link->own_host();
    }
    Message all = Message::array();
    for (const Seat& seat : seats_) {
      const std::string& host = seat.link->peer_host();
      all.push_back({{"host", is_loopback(host) && !outer_host.empty() ? outer_host : host},
                     {"port", seat.port},
                     {"machine", seat.machine}});
    }
    return all;
  }

  const Rendezvous job_;
  const std::string token_;
  std::vector<Seat> seats_;
  bool has_begun_ = false;
};

}  // namespace

void coordinate(Network& network, const Rendezvous& rendezvous, const std::string& token) {
  const auto coordinator = std::make_shared<Coordinator>(rendezvous, token);
  network.listen(rendezvous.address, !is_loopback(rendezvous.address), rendezvous.port,
                 [coordinator](const auto& link) { coordinator->accept(link); });
}

}  // namespace heddle::dist
