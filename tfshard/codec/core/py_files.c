/* Bindings for files.h. */
#include "py_views.h"

#include "files.h"

static PyObject *stat_paths(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *sizes_object, *times_object;
    const char *paths;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#OO", &paths, &length, &sizes_object, &times_object)) return NULL;
    Views views = {0};
    size_t count, time_count;
    int64_t *sizes = views_write(&views, sizes_object, sizeof(int64_t), &count);
    int64_t *times = views_write(&views, times_object, sizeof(int64_t), &time_count);
    if (!times || !require(time_count == count, "a time for each size") ||
        !require(files_are_paths(paths, (size_t)length, count), "a path for each size"))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    files_stat(paths, count, sizes, times);
    Py_END_ALLOW_THREADS
    return views_release(&views, Py_NewRef(Py_None));
}

static PyObject *read_paths(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *offsets_object, *times_object, *out_object;
    const char *paths;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#OOO", &paths, &length, &offsets_object, &times_object,
                          &out_object))
        return NULL;
    Views views = {0};
    size_t count, offset_count, size;
    const int64_t *offsets = views_read(&views, offsets_object, sizeof(int64_t), &offset_count);
    const int64_t *times = views_read(&views, times_object, sizeof(int64_t), &count);
    uint8_t *out = views_write(&views, out_object, 1, &size);
    if (!out || !require(offset_count == count + 1, "one more offset than times"))
        return views_release(&views, NULL);
    Ranges ranges = {offsets, offsets + 1, count};
    if (!require(ranges_within(ranges, size), "ranges that fit the output") ||
        !require(files_are_paths(paths, (size_t)length, count), "a path for each time"))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    count = files_read(paths, ranges, times, out);
    Py_END_ALLOW_THREADS
    return views_release(&views, PyLong_FromSize_t(count));
}

PyMethodDef files_methods[] = {
    {"stat_paths", stat_paths, METH_VARARGS, NULL},
    {"read_paths", read_paths, METH_VARARGS, NULL},
    {0},
};
