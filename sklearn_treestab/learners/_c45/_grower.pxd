cimport cython
from libc cimport math
from sklearn_treestab.learners._c45._splitter cimport GainSearch
from sklearn_treestab.learners._c45._node_rows cimport Part, Rows

@cython.final
cdef class Grower:
    cdef readonly Rows rows
    cdef readonly list scales, splits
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


cdef double MARGIN


@cython.final
cdef class Pruner:
    cdef Rows rows
    cdef list splits
    cdef double confidence, z
    cdef bint raising

    @cython.locals(flawless=double, added=double, rate=double, z=double, spread=double)
    cpdef double upper_bound(self, double total, double errors) except -1

    cdef double leaf_errors(self, Part part) except -1

    @cython.locals(errors=double, parts=list)
    cdef double subtree_errors(self, node, Part part, double limit) except -1

    @cython.locals(part=Part, parts=list, as_leaf=double, as_tree=double, raised=double)
    cpdef prune(self)


@cython.locals(best=Py_ssize_t, branch=Py_ssize_t, most=double, part=Part)
cdef Py_ssize_t heaviest_branch(list parts) except -1
