cimport cython


@cython.locals(at=Py_ssize_t, row=Py_ssize_t)
cpdef void order_by_group(
    const Py_ssize_t[::1] rows, const Py_ssize_t[::1] groups, Py_ssize_t[::1] starts,
    Py_ssize_t[::1] order,
)


@cython.locals(
    whole=Py_ssize_t, row=Py_ssize_t, group=Py_ssize_t, time=Py_ssize_t,
    turn=int, segment=Py_ssize_t, column=Py_ssize_t, same_group=bint, same_time=bint,
    value=double, within=double, across=double,
)
cpdef void add_pairs(
    const Py_ssize_t[::1] groups, const Py_ssize_t[::1] times,
    const Py_ssize_t[::1] segments, const double[:, ::1] columns,
    Py_ssize_t[:, ::1] last, double[:, :, ::1] running, double[:, :, :, ::1] sums,
)
