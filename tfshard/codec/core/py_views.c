#include "py_views.h"

struct View {
    Py_buffer buffer;
    struct View *next;
};

static void *borrow(Views *views, PyObject *object, int flags, size_t item, size_t *count) {
    static uint64_t nothing; /* an empty buffer may have no address */
    *count = 0;
    if (PyErr_Occurred()) return NULL;
    struct View *view = PyMem_Malloc(sizeof *view);
    if (!view) return PyErr_NoMemory();
    if (PyObject_GetBuffer(object, &view->buffer, flags) < 0) {
        PyMem_Free(view);
        return NULL;
    }
    view->next = *views;
    *views = view;
    if (view->buffer.len == 0) return &nothing;
    if (!require((uintptr_t)view->buffer.buf % item == 0, "an aligned buffer")) return NULL;
    *count = (size_t)view->buffer.len / item;
    return view->buffer.buf;
}

const void *views_read(Views *views, PyObject *object, size_t item, size_t *count) {
    return borrow(views, object, PyBUF_SIMPLE, item, count);
}

void *views_write(Views *views, PyObject *object, size_t item, size_t *count) {
    return borrow(views, object, PyBUF_WRITABLE, item, count);
}

bool views_block(Views *views, PyObject *data, PyObject *offsets, Block *block) {
    block->data = views_read(views, data, 1, &block->size);
    block->offsets = views_read(views, offsets, sizeof(int64_t), &block->count);
    return block->offsets && require(block->count-- > 0, "at least one offset");
}

bool borrow_objects(PyObject *array, size_t count, Py_buffer *view) {
    if (PyObject_GetBuffer(array, view, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_ND) < 0) return false;
    if (require(view->format && !strcmp(view->format, "O"), "an array of objects") &&
        require((size_t)view->len == count * sizeof(PyObject *), "equal lengths"))
        return true;
    PyBuffer_Release(view);
    return false;
}

PyObject *views_release(Views *views, PyObject *result) {
    while (*views) {
        struct View *view = *views;
        *views = view->next;
        PyBuffer_Release(&view->buffer);
        PyMem_Free(view);
    }
    return result;
}

bool require(bool holds, const char *what) {
    if (!holds) PyErr_Format(PyExc_ValueError, "the core expected %s", what);
    return holds;
}
