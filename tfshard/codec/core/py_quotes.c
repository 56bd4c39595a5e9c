/* Bindings for quotes.h. */
#include "py_views.h"

#include "quotes.h"

static PyObject *follow_quotes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *text_object, *places_object, *outside_object;
    char delimiter;
    if (!PyArg_ParseTuple(args, "OcOO", &text_object, &delimiter, &places_object, &outside_object))
        return NULL;
    Views views = {0};
    size_t size, count, flag_count;
    const uint8_t *text = views_read(&views, text_object, 1, &size);
    const int64_t *places = views_read(&views, places_object, sizeof(int64_t), &count);
    uint8_t *outside = views_write(&views, outside_object, 1, &flag_count);
    if (!outside || !require(flag_count == count, "a flag for each place"))
        return views_release(&views, NULL);
    int64_t result;
    Py_BEGIN_ALLOW_THREADS
    result = quotes_follow(cursor_over(text, size), (uint8_t)delimiter, places, count, outside);
    Py_END_ALLOW_THREADS
    return views_release(&views, PyLong_FromLongLong(result));
}

PyMethodDef quotes_methods[] = {
    {"follow_quotes", follow_quotes, METH_VARARGS, NULL},
    {0},
};
