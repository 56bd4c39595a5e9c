/* Bindings for tar_samples.h and tar_entry.h. */
#include "py_views.h"

#include <errno.h>
#include <stdlib.h>

#include "tar_samples.h"

static PyObject *bytes_from(Buffer buffer) {
    return PyBytes_FromStringAndSize((const char *)buffer.data, (Py_ssize_t)buffer.size);
}

static PyObject *field_names(const TarWalk *walk) {
    PyObject *names = PyList_New((Py_ssize_t)walk->field_count);
    for (size_t i = 0; names && i < walk->field_count; i++) {
        size_t start = walk->field_offsets[i], size = walk->field_offsets[i + 1] - start;
        PyObject *name = bytes_from((Buffer){.data = walk->fields.data + start, .size = size});
        if (!name || PyList_SetItem(names, (Py_ssize_t)i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

static PyObject *walk_result(TarStatus status, const TarWalk *walk, const TarInput *input) {
    if (status == TAR_NO_MEMORY) return PyErr_NoMemory();
    if (status == TAR_READ_FAILED) {
        errno = input->error;
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    const TarPlace *place = &walk->place;
    return Py_BuildValue("i(LLLN)LNNNNNN", (int)status, (long long)place->position,
                         (long long)place->sample_bytes, (long long)place->is_ended,
                         bytes_from(walk->key), (long long)input->wanted,
                         bytes_from(walk->members), bytes_from(walk->keys), field_names(walk),
                         bytes_from(walk->fieldless), bytes_from(walk->symbolic_link),
                         bytes_from(walk->entry.name));
}

static bool is_position(long long number) { return number >= 0 && number <= TAR_MOST_BYTES; }

static PyObject *walk_tar(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *window_object;
    int fd, is_ended, needs_data;
    long long window_start, size, position, sample_bytes, limit;
    const char *key;
    Py_ssize_t key_size;
    if (!PyArg_ParseTuple(args, "(iOLL)(LLpy#)Lp", &fd, &window_object, &window_start, &size,
                          &position, &sample_bytes, &is_ended, &key, &key_size, &limit,
                          &needs_data))
        return NULL;
    Views views = {0};
    size_t window_size;
    const uint8_t *window = views_read(&views, window_object, 1, &window_size);
    if (!window || !require(is_position(window_start) && is_position(size) &&
                                is_position(position) && is_position(sample_bytes),
                            "positions within an archive"))
        return views_release(&views, NULL);
    TarInput input = {.fd = fd, .size = size, .window_start = window_start,
                      .window = cursor_over(window, window_size)};
    TarWalk walk = {.place = {position, sample_bytes, is_ended}, .limit = limit,
                    .needs_data = needs_data};
    TarStatus status = TAR_NO_MEMORY;
    Py_BEGIN_ALLOW_THREADS
    if (buffer_add(&walk.key, cursor_over((const uint8_t *)key, (size_t)key_size)))
        status = tar_walk(&walk, &input);
    Py_END_ALLOW_THREADS
    PyObject *result = walk_result(status, &walk, &input);
    tar_walk_free(&walk);
    free(input.read_ahead.data);
    return views_release(&views, result);
}

static PyObject *find_tar_header(PyObject *Py_UNUSED(module), PyObject *blocks_object) {
    Views views = {0};
    size_t size;
    const uint8_t *blocks = views_read(&views, blocks_object, 1, &size);
    if (!blocks) return views_release(&views, NULL);
    return views_release(&views, PyLong_FromLongLong(tar_find_header(cursor_over(blocks, size))));
}

PyMethodDef tar_methods[] = {
    {"walk_tar", walk_tar, METH_VARARGS, NULL},
    {"find_tar_header", find_tar_header, METH_O, NULL},
    {0},
};
