"""Swapping a value on a running frame's stack. Delete this file with Python 3.10 and 3.11.

In ``sys.exit(main())``, the built-in is on the caller's stack before `main` sets us up, and the
status would be logged as 0. Python gives no access to that stack. The frame layouts of these two
versions are final, and nothing is written unless the frame's code is found where it should be.
"""

from __future__ import annotations

import ctypes
import sys
from types import FrameType


def replace_on_stack(frame: FrameType, real: object, wrapper: object) -> None:
    """Put `wrapper` wherever `real` lies on the frame's value stack."""
    code = frame.f_code
    if sys.maxsize != 2**63 - 1 or hasattr(sys, "getobjects"):  # 32-bit or a debug build
        return
    if sys.version_info >= (3, 11):
        data = _word(id(frame), 3).value  # PyFrameObject.f_frame
        variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        stack = data + 8 * (9 + variables)  # _PyInterpreterFrame.localsplus, after them
    else:
        data = id(frame)
        stack = _word(data, 8).value  # PyFrameObject.f_valuestack
    if _word(data, 4).value != id(code):
        return
    for index in range(code.co_stacksize):
        if _word(stack, index).value == id(real):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(wrapper))
            _word(stack, index).value = id(wrapper)


def _word(address: int, index: int) -> ctypes.c_uint64:
    """Return the 64-bit word at an index of a C structure, to read or write through `value`."""
    return ctypes.c_uint64.from_address(address + 8 * index)
