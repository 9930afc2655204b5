#pragma once

#include <deque>

#include "llm/engine/runner.h"

namespace heddle::llm {

/// Decides what each step holds, on one thread. Sequences are served in the order that they came.
///
/// A step is queued before the tokens of the one before have been read, so the device never waits
/// for the host. A sequence that turns out to have stopped has then run one step too many.
class Scheduler {
 public:
  Scheduler(const CausalModel& model, const Limits& limits);

  void add(std::shared_ptr<Sequence> sequence);
  bool is_idle() const {
    return encoding_.empty() && waiting_.empty() && running_.empty() && !in_flight_;
  }
  /// Queues a step, and hands out the tokens of the last. A failure goes to the answers that it
  /// hit.
  void step();
  void cancel_all();
  void warm_up();

  /// Is called with the latest figures before anything that they count reaches an answer.
  void report_to(std::function<void(const EngineStats&)> listener) {
    listener_ = std::move(listener);
  }

 private:
  using Handle = std::shared_ptr<Sequence>;
  struct InFlight {
    std::vector<Handle> draws;
    Readback results;
  };

  void advance();
  void report();
  void drop_cancelled();
  /// Takes it out of the batch, and frees what it holds.
  void unseat(Sequence& sequence);
  void end(Sequence& sequence);
  void fail_running(const std::exception_ptr& error);

  /// Goes on with the first of those images for about as long as a full step takes.
  void encode_images();
  /// Whether that many pages can be taken, once the cache has grown if it may.
  bool has_room(std::int64_t pages);
  /// Gives each running sequence the pages for its next position. False if some had to leave.
  bool make_room_to_decode();
  /// Whether the first waiting sequence has left the queue.
  bool admit();
  /// Adds up to `most` of the sequence's next positions.
  void fill(Step& step, std::vector<Handle>& draws, const Handle& handle, std::int64_t most);
  std::optional<InFlight> launch();
  void publish(Sequence& sequence);
  void retire();

  const CausalModel& model_;
  const Limits limits_;
  Runner runner_;
  PagePool pool_;
  /// Why the cache could not grow, which is not tried again until nothing runs.
  std::exception_ptr shortage_;
  std::vector<std::int32_t> free_seats_;
  /// Those whose images have yet to be encoded, and the end of the latest piece of that work.
  std::deque<Handle> encoding_;
  std::optional<Event> encoded_;
  std::deque<Handle> waiting_;
  std::vector<Handle> running_;
  std::optional<InFlight> in_flight_;
  /// About the multiplications of a full step.
  double step_work_ = 0;
  EngineStats stats_;
  std::function<void(const EngineStats&)> listener_;
};

}  // namespace heddle::llm
