# SPDX-License-Identifier: (GPL-2.0 OR Linux-OpenIB)

#cython: language_level=3

from pyverbs.base cimport PyverbsCM
from pyverbs.device cimport Context
cimport pyverbs.libibverbs as v


cdef class Counters(PyverbsCM):
    cdef v.ibv_counters *counters
    cdef Context ctx
    cdef v.ibv_counters *handle(self) except NULL
    cpdef close(self)
