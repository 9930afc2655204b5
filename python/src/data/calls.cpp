#include "calls.h"

#include "runtime/program.h"

namespace heddle::python {
namespace {

class DetachedError : public std::runtime_error {
 public:
  DetachedError(const std::string& message, nb::handle exception)
      : std::runtime_error(message), exception_(share_object(nb::borrow(exception))) {}

  nb::handle exception() const { return *exception_; }

 private:
  std::shared_ptr<nb::object> exception_;
};

std::string message_of(nb::handle exception) {
  try {
    const nb::bytes text(nb::str(exception).attr("encode")("utf-8", "backslashreplace"));
    if (text.size() > 0) return {text.c_str(), text.size()};
  } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch): the name will do.
  }
  return nb::inst_name(exception).c_str();
}

/// The original with a note, where its type cannot be made from a message.
nb::object with_message(nb::handle original, const char* message) {
  if (!nb::isinstance(original, PyExc_Exception)) return nb::borrow(original);
  const nb::object text = nb::bytes(message).attr("decode")("utf-8", "replace");
  try {
    const nb::object longer = original.type()(text);
    longer.attr("__dict__").attr("update")(original.attr("__dict__"));
    longer.attr("__cause__") = original;
    if (nb::isinstance(longer, PyExc_KeyError) || nb::str(longer).equal(text)) return longer;
  } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch): the note will do.
  }
  const nb::object notes = original.attr("__dict__").attr("setdefault")("__notes__", nb::list());
  notes.attr("append")(text);
  return nb::borrow(original);
}

void raise_exception(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void translate_detached(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DetachedError& error) {
    raise_exception(error.exception());
  } catch (const Error& error) {
    try {
      std::rethrow_if_nested(error);
    } catch (const DetachedError& cause) {
      return raise_exception(with_message(cause.exception(), error.what()));
    } catch (const nb::python_error& interruption) {
      return raise_exception(interruption.value());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the outer one is thrown.
    }
    throw;
  }
}

}  // namespace

void throw_detached(const nb::python_error& error) {
  const std::string message = message_of(error.value());
  // A worker waits out a capture, but in Python that refusal has no type of its own.
  const auto says = [&](const char* part) { return message.find(part) != std::string::npos; };
  if (error.matches(PyExc_ValueError) && (says("another thread is capturing this stream") ||
                                          says("another thread has begun to capture")))
    throw runtime::StreamCaptured(message);
  throw DetachedError(message, error.value());
}

void translate_detached_errors() { nb::register_exception_translator(translate_detached); }

}  // namespace heddle::python
