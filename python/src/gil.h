// Giving up the GIL and taking it, on threads that may outlive the interpreter.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace heddle::python {

/// Before 3.14, Python ends a thread that wants the GIL during its exit by unwinding the thread's
/// stack, which aborts the process at the first destructor. This stops the thread for good instead.
template <class Work>
auto or_stop_thread(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    while (true) pause();
  }
}

class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    or_stop_thread([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

template <class Work>
auto with_gil(const Work& work) {
  struct Held {
    ~Held() { PyGILState_Release(state); }
    PyGILState_STATE state = or_stop_thread([] { return PyGILState_Ensure(); });
  } const held;
  // A tensor may be freed, and its listeners told, while Python is raising an exception.
  const nanobind::error_scope pending;
  return or_stop_thread(work);
}

/// Lets Ctrl-C end a long call.
inline void throw_signal() {
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace heddle::python
