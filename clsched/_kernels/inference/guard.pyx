"""Catches what a libclang callback raises, which ctypes would print and drop."""


cdef class Guarded:
    """Calls `function`, whose last argument gets the exception as its `error`.

    It is compiled because Ctrl-C can arrive as a Python function starts, before any `try` in it.
    """

    cdef object function

    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        try:
            return self.function(*args)
        except BaseException as error:
            args[-1].error = error
            return 0  # stops the visit
