cimport cython
from libc cimport math
from sklearn_treestab.learners._c45._node_rows cimport Part, Rows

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


cdef double TOLERANCE, MIN_GAP, LN2


@cython.final
cdef class GainSearch:
    cdef Rows rows
    cdef Sorter sorter
    cdef const double[::1] numbers
    cdef const Py_ssize_t[::1] first
    cdef double min_leaf, n_declared, table_size
    cdef double[::1] table, known, left, stale, term, cells
    cdef long long[::1] marks
    cdef long long mark
    cdef int[::1] labels
    cdef Py_ssize_t[::1] present, near_ties
    cdef readonly double gain, ratio
    cdef readonly Py_ssize_t low, high

    @cython.locals(longest=Py_ssize_t, high=Py_ssize_t)
    cdef Py_ssize_t max_near_tie_ranks(self, Py_ssize_t feature) noexcept

    @cython.locals(whole=Py_ssize_t)
    cdef inline double xlogx(self, double x) noexcept

    @cython.locals(at=Py_ssize_t)
    cpdef enter(self, Part part)

    @cython.locals(label=Py_ssize_t, entropy=double)
    cdef double entropy_before(self, double known) noexcept

    @cython.locals(spread=double)
    cdef double gain_ratio(self, double branches, double known) noexcept

    @cython.locals(
        at=Py_ssize_t, start=Py_ssize_t, code=Py_ssize_t, n_classes=Py_ssize_t,
        n_present=Py_ssize_t, mark="long long",
    )
    cdef Py_ssize_t tabulate(self, Part part, Py_ssize_t feature) except -1

    @cython.locals(
        rows=Rows, code=Py_ssize_t, label=Py_ssize_t, cell=Py_ssize_t,
        n_present=Py_ssize_t, n_large=Py_ssize_t, index=Py_ssize_t, known=double,
        branches=double, cells=double, size=double, saved=double,
    )
    cpdef bint rate_categories(self, Part part, Py_ssize_t feature) except -1

    @cython.locals(
        rows=Rows, at=Py_ssize_t, code="long long", label=Py_ssize_t, size=Py_ssize_t,
        largest="long long",
    )
    cdef Py_ssize_t sort_known(self, Part part, Py_ssize_t feature) except -1

    @cython.locals(label=Py_ssize_t, entropy=double, left=double)
    cdef inline double entropy_after(self, double below, double above) noexcept

    @cython.locals(
        size=Py_ssize_t, label=Py_ssize_t, at=Py_ssize_t, position=Py_ssize_t,
        low=Py_ssize_t, high=Py_ssize_t, first=Py_ssize_t, near_ties=Py_ssize_t,
        n_thresholds=double, known=double, least=double, before=double, below=double,
        best=double, best_below=double, weight=double, gain=double,
    )
    cpdef bint rate_thresholds(self, Part part, Py_ssize_t feature) except -1
