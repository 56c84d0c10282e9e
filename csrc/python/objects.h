// Ownership of Python objects, and the errors that cross from Python into C++.
#pragma once

#include <Python.h>

#include <memory>
#include <stdexcept>

namespace pdp {

// Python's error indicator is set, and says what went wrong.
struct PythonError : std::exception {};

struct DecrementReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, DecrementReference>;

// Takes over the new reference that a call returned.
inline Reference own(PyObject* object) { return object ? Reference(object) : throw PythonError(); }

inline Reference imported(const char* module, const char* name) {
  return own(PyObject_GetAttrString(own(PyImport_ImportModule(module)).get(), name));
}

// An object's memory, through the buffer protocol.
struct HeldBuffer : Py_buffer {
  HeldBuffer(PyObject* object, int flags) {
    if (PyObject_GetBuffer(object, this, flags) != 0) throw PythonError();
  }
  HeldBuffer(const HeldBuffer&) = delete;
  ~HeldBuffer() { PyBuffer_Release(this); }
};

}  // namespace pdp
