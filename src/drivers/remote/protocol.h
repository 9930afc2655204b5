// What a client and a worker say to each other. docs/remote.md has the fields of each message.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "ir/wire.h"

namespace heddle::drivers::remote {

using ir::Reader;
using ir::Writer;

/// Raise it with any change to a message. A greeting's first two fields and a refusal never change,
/// so that any two versions can tell that they differ.
inline constexpr int kProtocolVersion = 2;
inline constexpr std::string_view kProtocolName = "heddle-remote";

/// Reads and writes go in pieces of at most this.
inline constexpr std::int64_t kLargestTransfer = 1 << 20;
inline constexpr int kLongestTimeout = 86'400;

/// Names an object of one client. The client chooses it, and 0 is none.
using Handle = std::int64_t;

enum class Request : std::uint8_t {
  // Each of these gets a `reply` or an `error`, in order.
  memory_info,
  allocate,
  compile,
  create_stream,
  instantiate,
  run,
  run_graph,
  synchronize,
  await_event,
  seconds_between,
  // This gets `data` once the stream comes to it, so later requests may be answered first.
  read,
  // These get nothing. One that fails ends the connection, as later work would use its results.
  submit,
  replay,
  write,
  record,
  wait,
  forget,
  release,
};

enum class Answer : std::uint8_t {
  refusal,  ///< The last frame of a connection that the worker ends.
  reply,
  error,
  data,
  reached,  ///< An event is done.
  failure,  ///< A stream's work has failed, or the device is broken.
};

/// The alternatives of `runtime::Command` and `runtime::Argument`.
enum class CommandTag : std::uint8_t { launch, copy, zero };
enum class ArgumentTag : std::uint8_t { scalar, range, tensor_map };

/// An exception on its way from the worker to the client.
struct Problem {
  enum class Kind : std::uint8_t { value, unsupported, out_of_memory, kernel, fault, device };

  static Problem of(const std::exception& error);
  static Problem read(Reader& reader);
  /// Throws the class that it was.
  [[noreturn]] void raise() const;

  Kind kind;
  std::string message;
};

/// A client's first frame.
struct Greeting {
  std::string encode() const;
  /// Throws `ValueError`, which says so where the versions differ, and never shows the token.
  static Greeting decode(std::string_view frame);

  std::string token;
  std::string device;
  int timeout_seconds;
};

}  // namespace heddle::drivers::remote
