"""Ends while callbacks are pending. CPython then ends each thread that asks for the interpreter's lock."""

import ctypes
import sys

vkf = ctypes.CDLL(sys.argv[1])
context, stream = ctypes.c_void_p(), ctypes.c_void_p()
assert vkf.vkf_context_create(None, ctypes.byref(context)) == 0
assert vkf.vkf_stream_create(context, 0, 0, ctypes.byref(stream)) == 0


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)
def callback(user, status):
    pass


# The interpreter would free the callback's code as it shuts down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
for _ in range(20000):
    assert vkf.vkf_stream_callback(stream, callback, None) == 0
