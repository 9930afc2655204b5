#include "io/formats/pickle.h"

#include <algorithm>

namespace heddle::io {
namespace {

/// The instructions that protocols 2 to 5 use for data. Python's `pickletools` describes them.
enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  long4 = 0x8b,
  short_binunicode = 0x8c,
  empty_set = 0x8f,
  additems = 0x90,
  frozenset = 0x91,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

class Unpickler {
 public:
  Unpickler(Cursor& cursor, Pickle::AllowGlobal allow, std::deque<Pickled>& objects)
      : in_(cursor), allow_(allow), objects_(objects) {}

  const Pickled* run() {
    while (true) {
      HEDDLE_REQUIRE(++instructions_ <= kMaxPickleInstructions,
                     "the pickle has more than the limit of {} instructions",
                     kMaxPickleInstructions);
      const auto opcode = in_.read<Opcode>();
      if (opcode == Opcode::stop) break;
      if (!push_value(opcode) && !build_container(opcode) && !build_object(opcode) &&
          !keep_books(opcode)) {
        fail<UnsupportedError>("the pickle instruction {:#04x} at offset {} is not supported",
                               static_cast<int>(opcode), in_.position() - 1);
      }
    }
    require(stack_.size() == 1 && marks_.empty(), "it does not end with one object");
    return stack_.back();
  }

 private:
  using Kind = Pickled::Kind;
  using Items = std::vector<const Pickled*>;

  // Each of these four runs an instruction of its family, or returns false.

  bool push_value(Opcode opcode) {
    switch (opcode) {
      case Opcode::none:
        return push({Kind::none});
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push({Kind::boolean, opcode == Opcode::newtrue});
      case Opcode::binint:
        return push({Kind::integer, in_.read<std::int32_t>()});
      case Opcode::binint1:
        return push({Kind::integer, in_.read<std::uint8_t>()});
      case Opcode::binint2:
        return push({Kind::integer, in_.read<std::uint16_t>()});
      case Opcode::long1:
        return push(long_integer(in_.counted<std::uint8_t>()));
      case Opcode::long4:
        return push(long_integer(in_.counted<std::uint32_t>()));
      case Opcode::short_binstring:
      case Opcode::short_binunicode:
        return push({Kind::text, 0, in_.counted<std::uint8_t>()});
      case Opcode::binstring:
      case Opcode::binunicode:
        return push({Kind::text, 0, in_.counted<std::uint32_t>()});
      case Opcode::binfloat:
        return push({Kind::opaque, 0, in_.take(sizeof(double))});
      case Opcode::short_binbytes:
        return push({Kind::opaque, 0, in_.counted<std::uint8_t>()});
      case Opcode::binbytes:
        return push({Kind::opaque, 0, in_.counted<std::uint32_t>()});
      case Opcode::bytearray8:
        return push({Kind::opaque, 0, in_.counted<std::uint64_t>()});
      default:
        return false;
    }
  }

  bool build_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::empty_tuple:
      case Opcode::empty_list:
      case Opcode::empty_set:
        return push({Kind::sequence});
      case Opcode::empty_dict:
        return push({Kind::dict});
      case Opcode::tuple1:
        return push({.kind = Kind::sequence, .items = pop(1)});
      case Opcode::tuple2:
        return push({.kind = Kind::sequence, .items = pop(2)});
      case Opcode::tuple3:
        return push({.kind = Kind::sequence, .items = pop(3)});
      case Opcode::tuple:
      case Opcode::frozenset:
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case Opcode::append:
        return append(pop(1));
      case Opcode::appends:
      case Opcode::additems:
        return append(pop_to_mark());
      case Opcode::setitem:
        return set_items(pop(2));
      case Opcode::setitems:
        return set_items(pop_to_mark());
      default:
        return false;
    }
  }

  bool build_object(Opcode opcode) {
    switch (opcode) {
      case Opcode::global: {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case Opcode::stack_global: {
        const Items names = pop(2);
        require(names[0]->kind == Kind::text && names[1]->kind == Kind::text, "a name is not text");
        return push_global(names[0]->text, names[1]->text);
      }
      case Opcode::reduce:
      case Opcode::newobj: {
        const Items call = pop(2);
        require(call[0]->kind == Kind::global && call[1]->kind == Kind::sequence,
                "a call lacks its function or its arguments");
        return push({.kind = Kind::call, .text = call[0]->text, .arguments = call[1]});
      }
      case Opcode::build: {
        const Pickled* state = pop(1)[0];
        require(top().kind == Kind::call && top().state == nullptr, "attributes have no object");
        top().state = state;
        return true;
      }
      case Opcode::binpersid:
        return push({.kind = Kind::persistent, .items = pop(1)});
      default:
        return false;
    }
  }

  bool keep_books(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        require(in_.read<std::uint8_t>() <= 5, "its protocol is unknown");
        break;
      case Opcode::frame:
        in_.read<std::uint64_t>();
        break;
      case Opcode::mark:
        marks_.push_back(stack_.size());
        break;
      case Opcode::pop:
        pop(1);
        break;
      case Opcode::pop_mark:
        pop_to_mark();
        break;
      case Opcode::memoize:
        remember(memo_.size());
        break;
      case Opcode::binput:
        remember(in_.read<std::uint8_t>());
        break;
      case Opcode::long_binput:
        remember(in_.read<std::uint32_t>());
        break;
      case Opcode::binget:
        recall(in_.read<std::uint8_t>());
        break;
      case Opcode::long_binget:
        recall(in_.read<std::uint32_t>());
        break;
      default:
        return false;
    }
    return true;
  }

  void require(bool condition, const char* problem) const {
    HEDDLE_REQUIRE(condition, "the pickle is damaged before offset {}: {}", in_.position(),
                   problem);
  }

  /// From little-endian two's complement.
  static Pickled long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return {Kind::opaque, 0, bytes};
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return {Kind::integer, value};
  }

  std::string_view line() {
    const std::size_t length = std::min(in_.rest().find('\n'), in_.rest().size());
    return in_.take(length + 1).substr(0, length);
  }

  bool push(Pickled object) {
    stack_.push_back(&objects_.emplace_back(std::move(object)));
    return true;
  }

  bool push_global(std::string_view module, std::string_view name) {
    return push({Kind::global, 0, allow_(fmt::format("{}.{}", module, name))});
  }

  void require_on_stack(std::size_t count) const {
    require(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()), "an operand is missing");
  }

  Pickled& top() {
    require_on_stack(1);
    return *stack_.back();
  }

  Items pop(std::size_t count) {
    require_on_stack(count);
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    require(!marks_.empty(), "a mark is missing");
    Items items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  bool append(const Items& items) {
    require(top().kind == Kind::sequence, "items have no list");
    top().items.insert(top().items.end(), items.begin(), items.end());
    return true;
  }

  bool set_items(const Items& items) {
    require((top().kind == Kind::dict || top().kind == Kind::call) && items.size() % 2 == 0,
            "keys and values have no dict");
    top().items.insert(top().items.end(), items.begin(), items.end());
    return true;
  }

  void remember(std::size_t index) {
    // Picklers count upwards, so a far index could only be an attempt to exhaust memory.
    require(index <= UINT8_MAX + static_cast<std::size_t>(instructions_),
            "a memo index is too high");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = &top();
  }

  void recall(std::size_t index) {
    require(index < memo_.size() && memo_[index] != nullptr, "a memo entry is missing");
    stack_.push_back(memo_[index]);
  }

  Cursor& in_;
  Pickle::AllowGlobal allow_;
  std::deque<Pickled>& objects_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Pickled*> memo_;
  std::int64_t instructions_ = 0;
};

}  // namespace

Pickle::Pickle(Cursor& cursor, AllowGlobal allow)
    : root_(Unpickler(cursor, allow, objects_).run()) {}

}  // namespace heddle::io
