// The messages between two ranks:
//
//   call     an announcement
//   fact     a published value
//   failed   why the job has failed
//   ping     asks for a pong, to tell a stalled rank from those that wait for it
//   leave    the sender makes no more calls
//   release  the answer to that, once the calls that the two share have ended
#include "dist/control/mesh.h"

#include <fmt/ranges.h>

#include <heddle/dist/group.h>

#include <algorithm>

#include "base/fail.h"
#include "dist/control/messages.h"

namespace heddle::dist {
namespace {

// A live rank's network thread answers at once, whatever its others are doing.
constexpr std::chrono::seconds kPongArrives{1};

std::vector<int> absent_from(const Call& call) {
  std::vector<int> ranks;
  for (const auto& [rank, answer] : call.answers) {
    if (!answer) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t kMostNamed = 8;
  if (ranks.size() == 1) return fmt::format("rank {}", ranks[0]);
  const std::size_t listed = std::min(ranks.size() - 1, kMostNamed);
  return fmt::format("ranks {} and {}", fmt::join(std::span(ranks).first(listed), ", "),
                     listed + 1 == ranks.size() ? std::to_string(ranks.back())
                                                : fmt::format("{} more", ranks.size() - listed));
}

bool Mesh::attach(int rank, const std::shared_ptr<Link>& link) {
  {
    const Lock lock(mutex_);
    if (rank < 0 || rank >= std::ssize(peers_) || rank == rank_ || peers_[rank].link) return false;
    peers_[rank].link = link;
    // The higher rank has dialled, and says no more until it is answered.
    peers_[rank].has_answered = rank > rank_;
    if (rank > rank_) post(*link, {{"type", "pong"}});
    changed_.notify_all();
  }
  const auto self = shared_from_this();
  link->handle({[self, rank](std::string_view bytes) { self->receive(rank, bytes); },
                [self, rank] { self->note_end(rank); }, kLargestMessage});
  return true;
}

void Mesh::await_links(Clock::time_point deadline) {
  Lock lock(mutex_);
  wait_until(changed_, lock, deadline, [&] { return failure_ || silent_ranks().empty(); });
  const std::vector<int> missing = silent_ranks();
  if (!missing.empty())
    set_failure(fmt::format("{} did not connect to rank {}", name_ranks(missing), rank_));
  if (failure_) throw_failure("rendezvous");
}

void Mesh::receive(int rank, std::string_view bytes) {
  Lock lock(mutex_);
  Peer& peer = peers_[rank];
  read_message(*peer.link, bytes, [&](const Message& message) {
    const std::string type = message.at("type");
    if (type == "call") {
      Lane& lane = peer.lanes[message.at("group")];
      lane.theirs.push_back({message.at("key"), message.at("text"), message.at("said")});
      peer.latest_call = lane.theirs.back().text;
      ++peer.open_calls;
      match(rank, lane);
    } else if (type == "fact") {
      facts_[message.at("name")] = message.at("value");
    } else if (type == "failed") {
      set_failure(message.at("reason"));
    } else if (type == "ping") {
      post(*peer.link, {{"type", "pong"}});
    } else if (type == "pong") {
      peer.has_answered = true;
    } else if (type == "leave") {
      peer.has_left = true;
      for (auto& [group, lane] : peer.lanes) match(rank, lane);
      release_if_done(peer);
    } else if (type == "release") {
      peer.has_released = true;
    }
  });
  publish_changes(lock);
}

void Mesh::note_end(int rank) {
  Lock lock(mutex_);
  Peer& peer = peers_[rank];
  peer.has_ended = true;
  if (!peer.has_left && !has_left_)
    set_failure(fmt::format("rank {} has died, or its connection is lost", rank));
  publish_changes(lock);
}

void Mesh::match(int rank, Lane& lane) {
  if (failure_) return;
  for (; !lane.own.empty() && !lane.theirs.empty(); lane.own.pop_front(), lane.theirs.pop_front()) {
    const Announcement& own = lane.own.front();
    Announcement& theirs = lane.theirs.front();
    ++lane.matched;
    if (own.key != theirs.key) {
      const bool is_first = rank_ < rank;
      return set_failure(
          fmt::format("ranks disagree on their call {}: rank {} is in {}, but rank {} is in {}{}",
                      lane.matched, std::min(rank_, rank), is_first ? own.text : theirs.text,
                      std::max(rank_, rank), is_first ? theirs.text : own.text, own.call->advice));
    }
    own.call->answers[rank] = std::move(theirs.said);
  }
  if (!lane.own.empty() && peers_[rank].has_left) {
    set_failure(fmt::format("rank {} has left the job, but rank {} is in {}", rank, rank_,
                            lane.own.front().text));
  }
}

void Mesh::release_if_done(Peer& peer) const {
  if (peer.has_left && peer.open_calls <= 0) post(*peer.link, {{"type", "release"}});
}

void Mesh::set_failure(const std::string& reason) {
  if (failure_) return;
  failure_ = reason;
  // Each rank passes it on, so that none takes this one's exit for the cause.
  for (const Peer& peer : peers_) {
    if (peer.link) post(*peer.link, {{"type", "failed"}, {"reason", reason}});
  }
}

void Mesh::throw_failure(const char* operation) const {
  note_thrown();
  heddle::fail<DistError>("{}: {}", operation, *failure_);
}

void Mesh::publish_changes(Lock& lock) {
  std::vector<std::function<void()>> reactions;
  if (failure_) reactions.swap(reactions_);
  changed_.notify_all();
  lock.unlock();
  for (const auto& react : reactions) react();
}

std::shared_ptr<Call> Mesh::announce(const std::string& group, Call call,
                                     const std::vector<Notice>& notices, const std::string& said) {
  HEDDLE_REQUIRE(said.size() < kLargestMessage / 2, "{}: {} bytes are too many to compare",
                 call.operation, said.size());
  require_sound(call.operation);
  auto made = std::make_shared<Call>(std::move(call));
  Lock lock(mutex_);
  for (const auto& [rank, key] : notices) {
    Peer& peer = peers_[rank];
    post(*peer.link,
         {{"type", "call"}, {"group", group}, {"key", key}, {"text", made->text}, {"said", said}});
    made->answers[rank] = std::nullopt;
    peer.lanes[group].own.push_back({key, made->text, {}, made});
  }
  for (const Notice& notice : notices) match(notice.rank, peers_[notice.rank].lanes[group]);
  const bool is_refused = failure_ && !absent_from(*made).empty();
  publish_changes(lock);
  if (is_refused) require_sound(made->operation);
  return made;
}

std::string Mesh::explain_absence(const Call& call) const {
  const std::vector<int> absent = absent_from(call);
  const std::string& latest = peers_[absent[0]].latest_call;
  return fmt::format(
      "{} did not come within {} s to {}, where rank {} waits{}", name_ranks(absent),
      timeout_.count(), call.text, rank_,
      latest.empty() ? "" : fmt::format("; the latest call of rank {} was {}", absent[0], latest));
}

std::string Mesh::call_the_roll(Lock& lock) {
  if (failure_) return "";
  for (Peer& peer : peers_) {
    peer.has_answered = !peer.link || peer.has_left;
    if (!peer.has_answered) post(*peer.link, {{"type", "ping"}});
  }
  changed_.wait_for(lock, kPongArrives, [&] { return failure_ || silent_ranks().empty(); });
  return silent_ranks().empty() ? "" : name_ranks(silent_ranks()) + " stopped answering, and ";
}

std::vector<int> Mesh::silent_ranks() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != rank_ && !peers_[rank].has_answered) ranks.push_back(rank);
  }
  return ranks;
}

void Mesh::await(const Call& call, Clock::time_point deadline) {
  Lock lock(mutex_);
  wait_until(changed_, lock, deadline, [&] { return failure_ || absent_from(call).empty(); });
  if (absent_from(call).empty()) return;
  const std::string absence = explain_absence(call);
  // An absent rank may itself be waiting for one that has stopped.
  set_failure(call_the_roll(lock) + absence);
  publish_changes(lock);
  throw_failure(call.operation);
}

void Mesh::finish(const Call& call) {
  const Lock lock(mutex_);
  for (const auto& [rank, answer] : call.answers) {
    --peers_[rank].open_calls;
    release_if_done(peers_[rank]);
  }
}

void Mesh::blame(const Call& call, const std::string& symptom) {
  Lock lock(mutex_);
  const std::string silence = call_the_roll(lock);
  set_failure(
      fmt::format("{}rank {} failed in {}: {}{}", silence, rank_, call.text, symptom, call.advice));
  publish_changes(lock);
  throw_failure(call.operation);
}

void Mesh::publish(const std::vector<int>& ranks, const std::string& name,
                   const std::string& value) {
  const Lock lock(mutex_);
  facts_[name] = value;
  for (const int rank : ranks) {
    if (rank != rank_)
      post(*peers_[rank].link, {{"type", "fact"}, {"name", name}, {"value", value}});
  }
}

std::string Mesh::look_up(const Call& call, const std::string& name) {
  Lock lock(mutex_);
  wait_until(changed_, lock, after(timeout_), [&] { return failure_ || facts_.contains(name); });
  if (facts_.contains(name)) return facts_[name];
  lock.unlock();
  blame(call, "another rank's address did not come");
}

void Mesh::fail(const std::string& reason) {
  Lock lock(mutex_);
  set_failure(reason);
  publish_changes(lock);
}

bool Mesh::has_failed() const {
  const Lock lock(mutex_);
  return failure_.has_value();
}

void Mesh::require_sound(const char* operation) const {
  const Lock lock(mutex_);
  if (failure_) throw_failure(operation);
  HEDDLE_REQUIRE(!has_left_, "{}: the group has been closed", operation);
}

void Mesh::on_failure(std::function<void()> react) {
  Lock lock(mutex_);
  reactions_.push_back(std::move(react));
  publish_changes(lock);
}

void Mesh::leave() noexcept {
  Lock lock(mutex_);
  has_left_ = true;
  for (const Peer& peer : peers_) {
    if (peer.link) post(*peer.link, {{"type", "leave"}});
  }
  const auto lets_go = [](const Peer& peer) {
    return !peer.link || peer.has_released || peer.has_left || peer.has_ended;
  };
  try {
    wait_until(changed_, lock, after(timeout_),
               [&] { return failure_ || std::ranges::all_of(peers_, lets_go); });
  } catch (const std::exception&) {
    lock.lock();  // Ctrl-C only ends the wait.
  }
  reactions_.clear();
}

}  // namespace heddle::dist
