/* Bindings for summary.h. */
#include "py_values.h"

#include "ranges.h"
#include "summary.h"

typedef struct {
    Values values;
    Bitmap valid;
    Summary summary;
} Request;

static bool parse_request(Views *views, PyObject *tuple, Request *request) {
    PyObject *values, *valid;
    return PyArg_ParseTuple(tuple, "OO", &values, &valid) &&
           parse_values(views, values, &request->values) &&
           require(request->values.type.element != ELEMENT_OPAQUE, "numbers or strings") &&
           parse_bitmap(views, valid, request->values.count, &request->valid);
}

static PyObject *number_from(Extreme extreme, Element element) {
    if (element == ELEMENT_FLOAT) return PyFloat_FromDouble(extreme.real);
    if (element == ELEMENT_UNSIGNED) return PyLong_FromUnsignedLongLong((uint64_t)extreme.integer);
    return PyLong_FromLongLong(extreme.integer);
}

static PyObject *run_requests(Request *requests, size_t count) {
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++)
        requests[i].summary = summarize(&requests[i].values, requests[i].valid);
    Py_END_ALLOW_THREADS
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        const Summary *summary = &requests[i].summary;
        Element element = requests[i].values.type.element;
        PyObject *item =
            Py_BuildValue("KKNNdd", (unsigned long long)summary->nans,
                          (unsigned long long)summary->count, number_from(summary->min, element),
                          number_from(summary->max, element), summary->total, summary->mean);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *summarize_all(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tuples;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &tuples)) return NULL;
    size_t count = (size_t)PyTuple_Size(tuples);
    Request *requests = PyMem_Calloc(count, sizeof(Request));
    if (!requests) return PyErr_NoMemory();
    Views views = {0};
    bool parsed = true;
    for (size_t i = 0; parsed && i < count; i++)
        parsed = parse_request(&views, PyTuple_GetItem(tuples, (Py_ssize_t)i), &requests[i]);
    PyObject *result = parsed ? run_requests(requests, count) : NULL;
    PyMem_Free(requests);
    return views_release(&views, result);
}

static PyObject *summarize_parts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tuple, *bounds_object;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &tuple, &bounds_object)) return NULL;
    Views views = {0};
    Request whole;
    if (!parse_request(&views, tuple, &whole)) return views_release(&views, NULL);
    size_t count;
    const int64_t *bounds = views_read(&views, bounds_object, sizeof(int64_t), &count);
    if (!bounds || !require(count-- > 0, "at least one bound") ||
        !require(ranges_within((Ranges){bounds, bounds + 1, count}, whole.values.count),
                 "parts that lie within the values"))
        return views_release(&views, NULL);
    Request *parts = PyMem_Calloc(count, sizeof(Request));
    if (!parts) return views_release(&views, PyErr_NoMemory());
    for (size_t i = 0; i < count; i++) {
        parts[i] = whole;
        parts[i].values.items += (size_t)bounds[i] * whole.values.type.width;
        parts[i].values.count = (size_t)(bounds[i + 1] - bounds[i]);
        parts[i].valid.offset += (size_t)bounds[i];
    }
    PyObject *result = run_requests(parts, count);
    PyMem_Free(parts);
    return views_release(&views, result);
}

PyMethodDef summary_methods[] = {
    {"summarize", summarize_all, METH_VARARGS, NULL},
    {"summarize_parts", summarize_parts, METH_VARARGS, NULL},
    {0},
};
