cimport cython


@cython.final
cdef class Part:
    cdef Py_ssize_t start, stop, missing_start, missing_stop, top
    cdef double share
    cdef readonly double weight


@cython.final
cdef class Rows:
    cdef const int[:, ::1] codes
    cdef const int[::1] labels
    cdef readonly const int[::1] n_codes
    cdef int[::1] row
    cdef double[::1] weight, counts, branch_weight
    cdef Py_ssize_t[::1] cursor
    cdef readonly Py_ssize_t n_rows, n_features, n_classes
    cdef readonly double total, errors

    cdef reserve(self, Py_ssize_t size)

    @cython.locals(source=Py_ssize_t, stop=Py_ssize_t, at=Py_ssize_t)
    cpdef Part gather(self, Part part)

    @cython.locals(at=Py_ssize_t, label=Py_ssize_t, total=double, largest=double)
    cpdef count(self, Part part)

    @cython.locals(label=Py_ssize_t)
    cpdef list class_weights(self)

    @cython.locals(
        n_branches=Py_ssize_t, branch=Py_ssize_t, at=Py_ssize_t, to=Py_ssize_t,
        size=Py_ssize_t, top=Py_ssize_t, known=double, child=Part, children=list,
    )
    cpdef list split(self, Part part, Py_ssize_t feature, Py_ssize_t rank)


@cython.locals(part=Part)
cdef Part make_part(Py_ssize_t start, Py_ssize_t stop, Py_ssize_t top, double weight)

cdef Py_ssize_t branch_of(Py_ssize_t code, Py_ssize_t rank, Py_ssize_t missing) noexcept
