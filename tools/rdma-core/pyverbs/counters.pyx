# SPDX-License-Identifier: (GPL-2.0 OR Linux-OpenIB)

#cython: language_level=3

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.base import PyverbsRDMAErrno
from pyverbs.device cimport Context
cimport pyverbs.libibverbs as v


cdef uint64_t *alloc_array(uint32_t length) except NULL:
    cdef uint64_t *array = <uint64_t *>calloc(length or 1, sizeof(uint64_t))
    if array == NULL:
        raise MemoryError()
    return array


cdef class Counters(PyverbsCM):
    """Represents an ibv_counters object."""
    def __init__(self, Context ctx not None, comp_mask=0):
        """
        Creates a counters object.
        :param ctx: The Context to create it on
        :param comp_mask: The comp_mask of ibv_counters_init_attr
        """
        cdef v.ibv_counters_init_attr attr
        super().__init__()
        attr.comp_mask = comp_mask
        self.counters = v.ibv_create_counters(ctx.context, &attr)
        if self.counters == NULL:
            raise PyverbsRDMAErrno('Failed to create counters')
        self.ctx = ctx
        ctx.add_ref(self)

    def __dealloc__(self):
        self.close()

    cpdef close(self):
        """Destroys the counters object, unless that was already done."""
        if self.counters != NULL:
            rc = v.ibv_destroy_counters(self.counters)
            if rc:
                raise PyverbsRDMAError('Failed to destroy counters', rc)
            self.counters = NULL
            self.ctx = None

    cdef v.ibv_counters *handle(self) except NULL:
        if self.counters == NULL:
            raise PyverbsUserError('The counters object is closed')
        return self.counters

    def read(self, uint32_t ncounters, uint32_t flags=0):
        """
        Reads the first counters with ibv_read_counters().
        :param ncounters: How many to read
        :param flags: From ibv_read_counters_flags
        :return: A list of their values
        """
        cdef uint64_t *values = alloc_array(ncounters)
        try:
            rc = v.ibv_read_counters(self.handle(), values, ncounters, flags)
            if rc:
                raise PyverbsRDMAError('Failed to read counters', rc)
            return [values[i] for i in range(ncounters)]
        finally:
            free(values)

    def read_ex(self, items=None, ncounters=None, timestamps=True,
                uint32_t flags=0):
        """
        Reads chosen counters with ibv_read_counters_ex().
        :param items: A sequence of the provider's numbers for the counters
        :param ncounters: Instead of items, how many of the first ones to read
        :param timestamps: Whether to ask when each was sampled
        :param flags: From ibv_read_counters_flags
        :return: A list of the values, and a list of their sample times in
                 nanoseconds since the epoch, or None if not asked for
        """
        cdef uint64_t *c_items = NULL
        cdef uint64_t *values = NULL
        cdef uint64_t *times = NULL
        cdef uint32_t count

        if (items is None) == (ncounters is None):
            raise PyverbsUserError('Give either items or ncounters')
        count = ncounters if items is None else len(items)
        try:
            values = alloc_array(count)
            if timestamps:
                times = alloc_array(count)
            if items is not None:
                c_items = alloc_array(count)
                for i in range(count):
                    c_items[i] = items[i]
            rc = v.ibv_read_counters_ex(self.handle(), c_items, values, times,
                                        count, flags)
            if rc:
                raise PyverbsRDMAError('Failed to read counters', rc)
            return ([values[i] for i in range(count)],
                    [times[i] for i in range(count)] if timestamps else None)
        finally:
            free(c_items)
            free(values)
            free(times)
