#include "llm/engine/scheduler.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/math.h"

namespace heddle::llm {
namespace {

// The cache starts with this many pages, and then doubles.
constexpr std::int64_t kFirstPages = 32;

std::int64_t pages_for(const Sequence& sequence) { return ceil_div(sequence.length(), kPageSize); }

/// The first `count` ids, or fewer: those whose keys the ids alone decide.
std::span<const std::int32_t> shareable(const Input& input, std::int64_t count) {
  const std::int64_t text = input.images.empty() ? std::ssize(input.ids) : input.images[0].first;
  return std::span(input.ids).first(std::min(count, text));
}

}  // namespace

Scheduler::Scheduler(const CausalModel& model, const Limits& limits)
    : model_(model), limits_(limits), runner_(model, limits), free_seats_(limits.sequences) {
  for (const Tensor& weight : model.parameters())
    step_work_ += static_cast<double>(weight.numel() * limits.step_tokens);
  std::iota(free_seats_.rbegin(), free_seats_.rend(), 0);
}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  if (!sequence->wants_more()) return sequence->answer().finish(FinishReason::length);
  if (limits_.weights_change && is_idle()) runner_.reread_lora();
  (sequence->input.images.empty() ? waiting_ : encoding_).push_back(std::move(sequence));
}

void Scheduler::report() {
  if (!listener_) return;
  stats_.waiting = std::ssize(encoding_) + std::ssize(waiting_);
  stats_.running = std::ssize(running_);
  stats_.total_pages = limits_.pages;
  stats_.free_pages = limits_.pages - pool_.size() + pool_.available();
  listener_(stats_);
}

void Scheduler::publish(Sequence& sequence) {
  if (limits_.shares_prefixes)
    pool_.publish(sequence.held, shareable(sequence.input, sequence.computed));
}

void Scheduler::unseat(Sequence& sequence) {
  publish(sequence);
  pool_.release(sequence.held);
  sequence.computed = 0;
  if (sequence.seat >= 0) free_seats_.push_back(std::exchange(sequence.seat, -1));
  std::erase_if(running_, [&](const Handle& one) { return one.get() == &sequence; });
}

void Scheduler::end(Sequence& sequence) {
  sequence.has_ended = true;
  if (sequence.seat < 0)
    std::erase_if(waiting_, [&](const Handle& one) { return one.get() == &sequence; });
  unseat(sequence);
}

void Scheduler::drop_cancelled() {
  std::vector<Handle> dropped;
  const auto drops = [&](const Handle& one) {
    if (!one->answer().is_cancelled()) return false;
    one->has_ended = true;
    dropped.push_back(one);
    return true;
  };
  std::erase_if(encoding_, drops);
  std::erase_if(waiting_, drops);
  std::erase_if(running_, drops);
  for (const Handle& sequence : dropped) unseat(*sequence);
  report();
  for (const Handle& sequence : dropped) sequence->answer().finish(FinishReason::cancelled);
}

void Scheduler::cancel_all() {
  for (const Handle& sequence : encoding_) sequence->answer().cancel();
  for (const Handle& sequence : waiting_) sequence->answer().cancel();
  for (const Handle& sequence : running_) sequence->answer().cancel();
  while (!is_idle()) step();
}

void Scheduler::fail_running(const std::exception_ptr& error) {
  std::vector<Handle> failed = running_;
  // One that was preempted may be waiting for a token of the step in flight.
  std::ranges::copy_if(waiting_, std::back_inserter(failed), &Sequence::unread);
  in_flight_.reset();
  for (const Handle& sequence : failed) end(*sequence);
  pool_.forget_prefixes();
  report();
  for (const Handle& sequence : failed) sequence->answer().fail(error);
}

void Scheduler::encode_images() {
  // Embeddings take memory, so no more are made while some wait for a seat.
  const auto has_images = [](const Handle& one) { return !one->input.images.empty(); };
  if (encoding_.empty() || std::ranges::any_of(waiting_, has_images)) return;
  const Handle sequence = encoding_.front();
  try {
    if (encoded_) std::exchange(encoded_, std::nullopt)->wait();
    const bool is_done = model_.encode(sequence->input, step_work_);
    encoded_ = model_.device().stream().record();
    if (!is_done) return;
    // The other answers to its prompt go with it.
    const auto& images = sequence->input.images;
    while (!encoding_.empty() && encoding_.front()->input.images[0].image == images[0].image) {
      waiting_.push_back(encoding_.front());
      encoding_.pop_front();
    }
  } catch (const std::exception&) {
    encoding_.pop_front();
    report();
    sequence->answer().fail(std::current_exception());
  }
}

bool Scheduler::has_room(std::int64_t pages) {
  // The cache grows before it forgets a prefix.
  if (pool_.blank() < pages && pool_.size() < limits_.pages && !shortage_) {
    const std::int64_t wanted =
        std::max(2 * pool_.size(), pool_.size() - pool_.blank() + pages + kFirstPages);
    // A layer's old pages last until its new ones are filled. The plan has room for half of them.
    const std::int64_t size = 2 * wanted > limits_.pages ? limits_.pages : wanted;
    try {
      runner_.grow_cache(size);
      pool_.grow(size);
    } catch (const OutOfMemoryError&) {
      shortage_ = std::current_exception();
    }
  }
  return pool_.available() >= pages;
}

bool Scheduler::make_room_to_decode() {
  const std::size_t before = running_.size();
  for (std::size_t i = 0; i < running_.size();) {
    Sequence& sequence = *running_[i];
    const std::int64_t pages = sequence.wants_more() ? pages_for(sequence) : 0;
    if (has_room(pages - std::ssize(sequence.held.pages))) {
      pool_.extend(sequence.held, pages);
      ++i;
      continue;
    }
    // The latest gives way, and will read its tokens again.
    const Handle latest = running_.back();
    unseat(*latest);
    waiting_.push_front(latest);
    ++stats_.preemptions;
  }
  return running_.size() == before;
}

bool Scheduler::admit() {
  if (waiting_.empty() || free_seats_.empty() || waiting_.front()->unread > 0) return false;
  const Handle handle = waiting_.front();
  Sequence& sequence = *handle;
  if (running_.empty()) shortage_ = nullptr;
  // Keys that one adapter has made are of no use to another.
  sequence.held.prefix = -1 - sequence.adapter();
  // The last token is always read, for its logits.
  if (limits_.shares_prefixes)
    pool_.share(sequence.held, shareable(sequence.input, sequence.length() - 1));
  const std::int64_t shared = std::ssize(sequence.held.pages);
  // A spare page for each that runs keeps the newcomer from being preempted at once.
  const bool fits = has_room(pages_for(sequence) - shared + std::ssize(running_));
  if (!fits && !running_.empty()) {
    pool_.release(sequence.held);
    return false;
  }
  waiting_.pop_front();
  sequence.seat = free_seats_.back();
  free_seats_.pop_back();
  running_.push_back(handle);
  try {
    // Alone, a sequence lacks pages only if the cache could not grow.
    if (!fits) std::rethrow_exception(shortage_);
    pool_.extend(sequence.held, pages_for(sequence));
    runner_.sampler().seat(sequence);
  } catch (const std::exception&) {
    end(sequence);
    report();
    sequence.answer().fail(std::current_exception());
    return true;
  }
  sequence.computed = shared * kPageSize;
  if (std::exchange(sequence.has_started, true)) return true;
  sequence.answer().set_prompt(sequence.prompt_length(), sequence.computed);
  stats_.prompt_tokens += sequence.prompt_length();
  stats_.cached_tokens += sequence.computed;
  return true;
}

void Scheduler::fill(Step& step, std::vector<Handle>& draws, const Handle& handle,
                     std::int64_t most) {
  Sequence& sequence = *handle;
  const std::int64_t rest = sequence.length() - sequence.computed;
  if (!sequence.wants_more() || rest == 0 || most == 0) return;
  // With no one to take what a short last chunk would leave, chunks of one length are quicker.
  const std::int64_t count =
      waiting_.empty() ? ceil_div(rest, ceil_div(rest, most)) : std::min(rest, most);
  step.rows.add(sequence.input, sequence.computed, sequence.computed + count, sequence.held.pages,
                sequence.seat, -1 - sequence.draw);
  step.row_adapters.insert(step.row_adapters.end(), count, sequence.adapter());
  sequence.computed += count;
  // Each layer stores its keys before it attends, so others in this very step may share them.
  publish(sequence);
  if (count < rest) return;
  sequence.draw = static_cast<std::int32_t>(draws.size());
  step.draws.add(step.rows.rows() - 1, &sequence);
  step.draw_adapters.push_back(sequence.adapter());
  ++sequence.unread;
  draws.push_back(handle);
}

std::optional<Scheduler::InFlight> Scheduler::launch() {
  const bool may_admit = make_room_to_decode();
  Step step;
  std::vector<Handle> draws;
  const auto room = [&] { return limits_.step_tokens - step.rows.rows(); };
  // Those that decode go first, so no prompt can keep them from their next token.
  std::vector<Handle> reading;
  for (const Handle& sequence : running_) {
    if (sequence->length() - sequence->computed > 1) {
      reading.push_back(sequence);
    } else {
      fill(step, draws, sequence, 1);
    }
  }
  for (const Handle& sequence : reading) fill(step, draws, sequence, room());
  while (may_admit && room() > 0 && !waiting_.empty()) {
    const Handle next = waiting_.front();
    if (!admit()) break;
    if (!next->has_ended) fill(step, draws, next, room());
  }
  if (step.rows.rows() == 0) return std::nullopt;
  ++stats_.steps;
  report();
  return InFlight{std::move(draws), runner_.launch(std::move(step))};
}

void Scheduler::retire() {
  if (!in_flight_) return;
  in_flight_->results.wait();
  const InFlight flight = std::exchange(in_flight_, std::nullopt).value();
  struct Outcome {
    Sequence& sequence;
    Token token;
    std::optional<FinishReason> reason = {};
    std::exception_ptr error = {};
  };
  std::vector<Outcome> outcomes;
  for (std::int64_t draw = 0; draw < std::ssize(flight.draws); ++draw) {
    Sequence& sequence = *flight.draws[draw];
    --sequence.unread;
    if (sequence.has_ended) continue;
    Outcome outcome{sequence,
                    Sampler::read_token(flight.results, draw, sequence.sampling().logprobs)};
    try {
      if (outcome.token.id < 0) {
        fail<Error>(
            "generate: the logits after position {} are NaN; {}", sequence.input.ids.size() - 1,
            model_.dtype() == DType::f16 ? "the model may overflow in f16, so try bf16 or f32"
                                         : "the weights may be damaged");
      }
      outcome.reason = sequence.take(outcome.token);
      ++stats_.generated_tokens;
    } catch (const std::exception&) {
      outcome.error = std::current_exception();
    }
    if (outcome.reason || outcome.error) end(sequence);
    outcomes.push_back(std::move(outcome));
  }
  report();
  for (auto& [sequence, token, reason, error] : outcomes) {
    if (error) {
      sequence.answer().fail(error);
    } else {
      sequence.answer().push(std::move(token), sequence.sampling().logprobs.has_value(), reason);
    }
  }
}

void Scheduler::advance() {
  // A grammar's mask needs the token before, so the device waits for the host then.
  const auto is_constrained = [](const Handle& sequence) { return !sequence->mask().empty(); };
  if (in_flight_ &&
      (in_flight_->results.done() || std::ranges::any_of(in_flight_->draws, is_constrained)))
    retire();
  encode_images();
  std::optional<InFlight> next = launch();
  retire();
  in_flight_ = std::move(next);
  // A CPU has finished already.
  if (in_flight_ && in_flight_->results.done()) retire();
}

void Scheduler::step() {
  const StepModes modes;
  drop_cancelled();
  try {
    advance();
  } catch (const std::exception&) {
    fail_running(std::current_exception());
  }
}

void Scheduler::warm_up() {
  const StepModes modes;
  // Its steps overwrite the tokens that a step in flight has drawn.
  retire();
  if (pool_.size() < limits_.pages) {
    runner_.grow_cache(limits_.pages);
    pool_.grow(limits_.pages);
  }
  runner_.warm_up();
}

}  // namespace heddle::llm
