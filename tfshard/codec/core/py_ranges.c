/* Bindings for ranges.h and blake2b.h. */
#include "py_views.h"

#include <errno.h>

#include "blake2b.h"
#include "ranges.h"

static bool views_ranges(Views *views, PyObject *starts, PyObject *stops, size_t within,
                         Ranges *ranges) {
    size_t count;
    ranges->starts = views_read(views, starts, sizeof(int64_t), &ranges->count);
    ranges->stops = views_read(views, stops, sizeof(int64_t), &count);
    return ranges->stops && require(count == ranges->count, "a stop for each start") &&
           require(ranges_within(*ranges, within), "ranges that lie within the source");
}

static bool views_targets(Views *views, PyObject *out_object, PyObject *targets_object,
                          Ranges ranges, uint8_t **out, const int64_t **targets) {
    size_t size, count;
    *out = views_write(views, out_object, 1, &size);
    *targets = views_read(views, targets_object, sizeof(int64_t), &count);
    return *targets && require(count == ranges.count, "a target for each range") &&
           require(ranges_fit(ranges, *targets, size), "ranges that fit the output");
}

static PyObject *copy_ranges(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source_object, *starts, *stops, *out_object, *targets_object;
    if (!PyArg_ParseTuple(args, "OOOOO", &source_object, &starts, &stops, &out_object,
                          &targets_object))
        return NULL;
    Views views = {0};
    Ranges ranges;
    size_t size;
    uint8_t *out;
    const int64_t *targets;
    const uint8_t *source = views_read(&views, source_object, 1, &size);
    if (!views_ranges(&views, starts, stops, size, &ranges) ||
        !views_targets(&views, out_object, targets_object, ranges, &out, &targets))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    ranges_copy(ranges, source, out, targets);
    Py_END_ALLOW_THREADS
    return views_release(&views, Py_NewRef(Py_None));
}

static PyObject *read_result(int error) {
    if (!error) return Py_NewRef(Py_None);
    if (error == RANGES_SHORT)
        return PyErr_Format(PyExc_EOFError, "the file ends before the range does");
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *read_ranges(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *starts, *stops, *out_object, *targets_object;
    int fd, error;
    if (!PyArg_ParseTuple(args, "iOOOO", &fd, &starts, &stops, &out_object, &targets_object))
        return NULL;
    Views views = {0};
    Ranges ranges;
    uint8_t *out;
    const int64_t *targets;
    if (!views_ranges(&views, starts, stops, SIZE_MAX, &ranges) ||
        !views_targets(&views, out_object, targets_object, ranges, &out, &targets))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    error = ranges_read(ranges, fd, out, targets);
    Py_END_ALLOW_THREADS
    return views_release(&views, read_result(error));
}

static PyObject *read_files(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *fds_object, *starts, *stops, *out_object, *targets_object;
    if (!PyArg_ParseTuple(args, "OOOOO", &fds_object, &starts, &stops, &out_object,
                          &targets_object))
        return NULL;
    Views views = {0};
    Ranges ranges;
    size_t count;
    uint8_t *out;
    const int64_t *targets, *fds = views_read(&views, fds_object, sizeof(int64_t), &count);
    if (!views_ranges(&views, starts, stops, SIZE_MAX, &ranges) ||
        !views_targets(&views, out_object, targets_object, ranges, &out, &targets) ||
        !require(count == ranges.count, "a file for each range"))
        return views_release(&views, NULL);
    int error = 0;
    Py_BEGIN_ALLOW_THREADS
    for (size_t first = 0, next = 0; !error && first < count; first = next) {
        while (next < count && fds[next] == fds[first]) next++;
        Ranges own = {ranges.starts + first, ranges.stops + first, next - first};
        error = ranges_read(own, (int)fds[first], out, targets + first);
    }
    Py_END_ALLOW_THREADS
    return views_release(&views, read_result(error));
}

static PyObject *hash_ranges(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source_object, *starts, *stops, *seeds_object;
    if (!PyArg_ParseTuple(args, "OOOO", &source_object, &starts, &stops, &seeds_object))
        return NULL;
    Views views = {0};
    Ranges ranges;
    size_t size, count;
    const uint8_t *source = views_read(&views, source_object, 1, &size);
    uint64_t *seeds = views_write(&views, seeds_object, sizeof(uint64_t), &count);
    if (!views_ranges(&views, starts, stops, size, &ranges) ||
        !require(count == ranges.count, "a seed for each range"))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    ranges_hash(ranges, source, seeds);
    Py_END_ALLOW_THREADS
    return views_release(&views, Py_NewRef(Py_None));
}

static PyObject *digest_ranges(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source_object, *starts, *stops, *digests_object;
    unsigned long long person;
    if (!PyArg_ParseTuple(args, "OOOKO", &source_object, &starts, &stops, &person, &digests_object))
        return NULL;
    Views views = {0};
    Ranges ranges;
    size_t size, words;
    const uint8_t *source = views_read(&views, source_object, 1, &size);
    uint64_t *digests = views_write(&views, digests_object, sizeof(uint64_t), &words);
    if (!views_ranges(&views, starts, stops, size, &ranges) ||
        !require(words == 2 * ranges.count, "a digest for each range"))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    blake2b_ranges(ranges, source, person, digests);
    Py_END_ALLOW_THREADS
    return views_release(&views, Py_NewRef(Py_None));
}

PyMethodDef ranges_methods[] = {
    {"copy_ranges", copy_ranges, METH_VARARGS, NULL},
    {"read_ranges", read_ranges, METH_VARARGS, NULL},
    {"read_files", read_files, METH_VARARGS, NULL},
    {"hash_ranges", hash_ranges, METH_VARARGS, NULL},
    {"digest_ranges", digest_ranges, METH_VARARGS, NULL},
    {0},
};
