cimport cython
from libc cimport math

cdef double MAX_EXPONENT


@cython.locals(
    found=bint, scan=Py_ssize_t, end=Py_ssize_t, at=Py_ssize_t, size=int, first=int,
    share=double,
)
cpdef bint mark_candidates(
    const int[::1] rows, const Py_ssize_t[::1] starts, const int[::1] blocks,
    const double[::1] weights, const unsigned char[::1] sides, int n_first,
    int[::1] sizes, double[::1] shares,
)


cdef double _square(double value) noexcept


@cython.locals(
    draw=Py_ssize_t, row=Py_ssize_t, other=Py_ssize_t, axis=Py_ssize_t, held=double,
)
cpdef void shuffle(double[:, :, ::1] draws, const double[:, ::1] uniform)


@cython.locals(
    scan=Py_ssize_t, at=Py_ssize_t, row=Py_ssize_t, share=double, scale=double,
    peak0=double, peak1=double, peak2=double, peak3=double,
    sum0=double, sum1=double, sum2=double, sum3=double,
    total0=double, total1=double, total2=double, total3=double,
)
cpdef list peaks_of_four(
    const int[::1] rows, const Py_ssize_t[::1] starts, const int[::1] sizes,
    const double[::1] shares, const double[::1] scales, const double[:, ::1] draws,
    const double[::1] total,
)


@cython.locals(
    width=Py_ssize_t, scan=Py_ssize_t, at=Py_ssize_t, axis=Py_ssize_t, row=Py_ssize_t,
    running=double, gap=double, share=double, square=double,
    sums="double[::1]",
)
cpdef bint reaches_limit(
    const int[::1] rows, const Py_ssize_t[::1] starts, const int[::1] sizes,
    const double[::1] shares, const double[::1] limits, const double[:, ::1] draw,
    const double[::1] total,
)


@cython.locals(
    width=Py_ssize_t, scan=Py_ssize_t, at=Py_ssize_t, axis=Py_ssize_t, row=Py_ssize_t,
    unit=Py_ssize_t, whole=double, bound=double, squares=double, products=double,
    step=double, share=double, variance=double, sums="double[:, ::1]",
)
cpdef double flip_bound(
    const int[::1] rows, const Py_ssize_t[::1] starts, const int[::1] sizes,
    const double[::1] shares, const double[::1] limits,
    const double[:, ::1] residuals, const Py_ssize_t[::1] units,
    const double[:, ::1] totals,
)
