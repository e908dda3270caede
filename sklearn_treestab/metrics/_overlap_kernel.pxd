cimport cython

ctypedef Py_ssize_t index

@cython.locals(places="Py_ssize_t[::1]", order="Py_ssize_t[::1]", row=index)
cpdef group_rows(const int[::1] codes, const index[::1] starts)

@cython.locals(
    cell_rows="Py_ssize_t[::1]", cell_mass="double[::1]", met="Py_ssize_t[::1]",
    width=index, region=index, n_met=index, row=index, other=index, place=index,
    jaccard=double, identity=double, unmatched=double, total=double,
    a=double, b=double, c=double, only_a=double, only_b=double,
    differ=bint, is_part=bint,
)
cpdef tuple overlap_sums(
    const index[::1] starts, const int[::1] codes, const double[::1] weights,
    const double[::1] masses, const double[::1] other_masses,
    const double[::1] other_counts, const index[::1] labels,
    const index[::1] other_labels,
)
