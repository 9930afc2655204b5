// Python's pickle format, read as data. Nothing is imported or called: a call stays in the result
// as a record of what Python would have done.
#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "io/formats/bytes.h"

namespace heddle::io {

/// An instruction makes at most one object, so this bounds memory too. A tensor takes about 30.
constexpr std::int64_t kMaxPickleInstructions = 4'000'000;

/// Objects may be shared, and may contain themselves.
struct Pickled {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    text,
    opaque,      ///< A float, bytes, or an integer of more than 64 bits.
    sequence,    ///< A tuple, list or set.
    dict,        ///< Its items are keys and values in turn.
    global,      ///< A class, function or constant, whose dotted name is the text.
    call,        ///< Of the global that the text names. It may have a dict's items.
    persistent,  ///< A reference to something outside the pickle, which the items describe.
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  std::string_view text;
  std::vector<const Pickled*> items;
  const Pickled* arguments = nullptr;  ///< A call's, as a sequence.
  const Pickled* state = nullptr;      ///< The attributes given to a call's result, if any.
};

class Pickle {
 public:
  /// Takes a global's dotted name, and gives a copy that lasts, or throws to refuse the pickle.
  using AllowGlobal = std::string_view (*)(const std::string& name);

  /// Reads one pickle of protocol 2 to 5, whose bytes must outlive this. Throws `ValueError`.
  Pickle(Cursor& cursor, AllowGlobal allow);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }
  /// Every object that it made, whether or not the root leads to it.
  const std::deque<Pickled>& objects() const { return objects_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace heddle::io
