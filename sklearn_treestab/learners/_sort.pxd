cimport cython


@cython.final
cdef class Sorter:
    cdef long long[::1] keys, spare
    cdef Py_ssize_t[::1] bins

    @cython.locals(at=Py_ssize_t, to=Py_ssize_t, key="long long")
    cdef void insert(self, Py_ssize_t size) noexcept

    @cython.locals(
        at=Py_ssize_t, digit=Py_ssize_t, to=Py_ssize_t, count=Py_ssize_t,
        mask=Py_ssize_t,
    )
    cdef void deal(self, Py_ssize_t size, int shift, int width) noexcept

    @cython.locals(bits=int, width=int, passes=int, done=int)
    cdef sort(self, Py_ssize_t size, long long largest)
