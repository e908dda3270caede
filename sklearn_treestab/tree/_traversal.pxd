cimport cython

ctypedef Py_ssize_t index

ctypedef fused real:
    float
    double

cdef index BLOCK, NARROW

@cython.locals(
    active="Py_ssize_t[::1]", block=index, count=index, walk=index, remaining=index,
    place=index, node=index, lowest=index, step=index, value=double, bound=double,
    first=index, row=index, width=index, down=index, across=index,
)
cpdef descend(
    const real[:, :] values, const index[::1] rows, index[::1] at,
    const index[::1] layout, const double[::1] limits, const index[::1] targets,
    bint plain,
)
