/* Gathers ranges of several buffers, or of memory-mapped files.
 *
 * For files, the kernel does the copying, from this process to itself, with one system call for a
 * thousand ranges. Where a file has shrunk or its disk fails, it returns an error; memcpy would end
 * the process with SIGBUS. The benchmark's `shortcuts` section measures the gain over a read for
 * each record. */
#include "py_views.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "values.h"

enum { GROUP = 1024 }; /* the most that one call takes */

static int copy_or_fail(const struct iovec *ranges, size_t count, struct iovec out) {
#ifdef __linux__
    ssize_t copied = process_vm_writev(getpid(), ranges, count, &out, 1, 0);
    return copied < 0 ? errno : (size_t)copied == out.iov_len ? 0 : EFAULT;
#else
    (void)ranges, (void)count, (void)out;
    return ENOSYS;
#endif
}

static int gather_by_kernel(const struct iovec *ranges, size_t count, uint8_t *out) {
    int error = 0;
    for (size_t first = 0; !error && first < count; first += GROUP) {
        size_t group = smaller(count - first, GROUP), size = 0;
        for (size_t i = 0; i < group; i++) size += ranges[first + i].iov_len;
        error = copy_or_fail(ranges + first, group, (struct iovec){out, size});
        out += size;
    }
    return error;
}

static int gather_plainly(const struct iovec *ranges, size_t count, uint8_t *out) {
    enum { AHEAD = 4 }; /* a shuffle's ranges lie far apart */
    for (size_t i = 0; i < count; out += ranges[i++].iov_len) {
        if (i + AHEAD < count) __builtin_prefetch(ranges[i + AHEAD].iov_base);
        memcpy(out, ranges[i].iov_base, ranges[i].iov_len);
    }
    return 0;
}

static PyObject *gather_with(int (*gather)(const struct iovec *, size_t, uint8_t *),
                             PyObject *args) {
    PyObject *tuple, *owners_object, *starts_object, *sizes_object, *out_object;
    if (!PyArg_ParseTuple(args, "O!OOOO", &PyTuple_Type, &tuple, &owners_object, &starts_object,
                          &sizes_object, &out_object))
        return NULL;
    Views views = {0};
    size_t map_count = (size_t)PyTuple_Size(tuple), count, start_count, size_count, room;
    const uint64_t *owners = views_read(&views, owners_object, sizeof(int64_t), &count);
    const uint64_t *starts = views_read(&views, starts_object, sizeof(int64_t), &start_count);
    const uint64_t *sizes = views_read(&views, sizes_object, sizeof(int64_t), &size_count);
    uint8_t *out = views_write(&views, out_object, 1, &room);
    if (!out || !require(start_count == count && size_count == count, "equal lengths"))
        return views_release(&views, NULL);
    struct iovec *maps = PyMem_Calloc(map_count + count, sizeof *maps);
    if (!maps) return views_release(&views, PyErr_NoMemory());
    struct iovec *ranges = maps + map_count;
    for (size_t i = 0; i < map_count; i++)
        maps[i].iov_base = (void *)views_read(&views, PyTuple_GetItem(tuple, (Py_ssize_t)i), 1,
                                              &maps[i].iov_len);
    bool sound = !PyErr_Occurred();
    for (size_t i = 0; sound && i < count; room -= sizes[i++]) {
        sound = require(owners[i] < map_count && starts[i] <= maps[owners[i]].iov_len &&
                            sizes[i] <= maps[owners[i]].iov_len - starts[i] && sizes[i] <= room,
                        "ranges that lie within the maps and fit the output");
        if (sound)
            ranges[i] = (struct iovec){(uint8_t *)maps[owners[i]].iov_base + starts[i], sizes[i]};
    }
    int error = 0;
    if (sound) {
        Py_BEGIN_ALLOW_THREADS
        error = gather(ranges, count, out);
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(maps);
    if (error) {
        errno = error;
        PyErr_SetFromErrno(PyExc_OSError);
    }
    return views_release(&views, sound && !error ? Py_NewRef(Py_None) : NULL);
}

static PyObject *gather_mapped(PyObject *Py_UNUSED(module), PyObject *args) {
    return gather_with(gather_by_kernel, args);
}

static PyObject *gather_buffers(PyObject *Py_UNUSED(module), PyObject *args) {
    return gather_with(gather_plainly, args);
}

PyMethodDef mapped_methods[] = {
    {"gather_buffers", gather_buffers, METH_VARARGS, NULL},
    {"gather_mapped", gather_mapped, METH_VARARGS, NULL},
    {0},
};
