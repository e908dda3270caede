cimport cython

from sklearn_treestab.learners._gain cimport GainSearch
from sklearn_treestab.learners._rows cimport Part, Rows


@cython.final
cdef class Grower:
    cdef readonly Rows rows
    cdef readonly list scales, tests
    cdef GainSearch search
    cdef list averaged
    cdef double min_leaf

    @cython.locals(part=Part, node=Py_ssize_t, depth=Py_ssize_t)
    cpdef grow(self, double max_depth)

    @cython.locals(
        search=GainSearch, feature=Py_ssize_t, admissible=bint, total=double,
        count=double, gain=double, ratio=double, best_ratio=double,
    )
    cdef choose(self, Part part)

    @cython.locals(part=Part, parts=list)
    cpdef list drafts(self)
