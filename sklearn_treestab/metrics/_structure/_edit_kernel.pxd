cimport cython

ctypedef Py_ssize_t index


@cython.final
cdef class Postorder:
    cdef index[::1] node, place, first, below, height, row, keyroots, code
    cdef index[::1] scratch, starts
    cdef double[::1] number
    cdef readonly index size
    cdef readonly long long work
    cdef index n_keyroots, n_rows, max_height, max_code
    cdef double max_entry

    cdef _allocate(self, index n, index[:, ::1] block)

    @cython.locals(n=index, finished=index, current=index, node=index, above=index,
                   x=index, start=index, sizes="Py_ssize_t[::1]",
                   last="Py_ssize_t[::1]")
    cdef _walk(self, const index[::1] parent, bint mirrored)

    @cython.locals(x=index, size=index, count=index, last="Py_ssize_t[::1]",
                   starts="Py_ssize_t[::1]")
    cdef _rank_keyroots(self)

    @cython.locals(x=index, kind=index, value=double, shared=dict)
    cdef _label(self, const index[::1] code, const double[::1] number)


@cython.final
cdef class Costs:
    cdef Postorder a, b
    cdef const double[::1] spans
    cdef const double[:, ::1] table
    cdef double target_span
    cdef bint unit

    cpdef double between(self, index node_a, index node_b) except -1

    @cython.locals(code=index, other=index, one=double, two=double, row=index,
                   column=index, share=double, gap=double, span=double)
    cdef inline double _cost(self, index x, index y) noexcept nogil


@cython.final
cdef class Alignment:
    cdef Costs costs
    cdef Postorder a, b
    cdef double[::1] gains, rows
    cdef index width, next_node, next_row, next_a, next_b

    cpdef bint advance(self, long long budget) except -1

    @cython.locals(stop=index, columns=index, i=index, j=index)
    cdef void _advance(self, long long budget) noexcept nogil

    @cython.locals(at=index, y=index)
    cdef void _start_row(self, index x) noexcept nogil

    @cython.locals(x=index, start=index, floor=index, previous=index, current=index)
    cdef void _forests(self, index i, index begin, index stop) noexcept nogil

    @cython.locals(at=index, column=index, k=index, y=index, shift=index)
    cdef void _add_children(self, index x, index previous, index begin,
                            index stop) noexcept nogil

    @cython.locals(at=index, column=index, k=index, j=index, y=index, shift=index,
                   before=index, up=index, out=index, best=double, gain=double)
    cdef void _one_row(self, index x, index previous, index current, index begin,
                       index stop) noexcept nogil

    @cython.locals(at=index, leaf_at=index, column=index, k=index, j=index, y=index,
                   shift=index, here=index, up=index, before=index, after=index,
                   start=index, best=double, gain=double, leaf_best=double,
                   leaf_gain=double)
    cdef void _two_rows(self, index x, index previous, index current, index begin,
                        index stop) noexcept nogil

    @cython.locals(i=index, j=index, top=index, left=index, x=index, y=index,
                   move=int, apart=bint, moves="unsigned char[:, ::1]")
    cpdef list trace(self, index node_a, index node_b)

    @cython.locals(top=index, left=index, previous=index, current=index, x=index,
                   y=index, at=index, best=double, gain=double, skip=double)
    cdef void _choose(self, index i, index j,
                      unsigned char[:, ::1] moves) noexcept nogil
