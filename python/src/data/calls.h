// Calling Python from a loader's workers.
#pragma once

#include "../bindings.h"

namespace heddle::python {

/// In a handler, with the GIL: throws the error as one that any thread may hold, read and drop.
[[noreturn]] void throw_detached(const nb::python_error& error);

/// Makes such an error reach Python as what was raised. Where the loader has named a sample, it is
/// a new exception of that type with the longer message, caused by the original.
void translate_detached_errors();

/// Runs `work` with the GIL, on any thread.
template <class Work>
auto in_python(const Work& work) {
  return with_gil([&] {
    try {
      return work();
    } catch (const nb::python_error& error) {
      throw_detached(error);
    }
  });
}

/// `function(arguments...)`, for a thread that Python may end in there as it exits. The thread
/// stops at once, before unwinding could drop a reference without the GIL.
template <class... Arguments>
nb::object call_function(nb::handle function, const Arguments&... arguments) {
  const nb::tuple all = nb::make_tuple(arguments...);
  PyObject* result = or_stop_thread([&] { return PyObject_CallObject(function.ptr(), all.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// A function that `heddle.data` keeps alive. A strong reference from here would hide a cycle from
/// the collector, as when an object holds a loader that maps with one of its methods.
class WeakFunction {
 public:
  explicit WeakFunction(nb::handle function) : weak_(share_object(nb::weakref(function))) {}

  /// Needs the GIL.
  template <class... Arguments>
  nb::object operator()(const Arguments&... arguments) const {
    return call_function((*weak_)(), arguments...);
  }

 private:
  std::shared_ptr<nb::object> weak_;
};

}  // namespace heddle::python
