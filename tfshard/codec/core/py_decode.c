/* Bindings for decode.h. */
#include "py_memory.h"
#include "py_targets.h"
#include "py_values.h"

#include <stdlib.h>

#include "decode.h"

static bool parse_sink(Views *views, PyObject *tuple, Sink *sink) {
    PyObject *type, *shape;
    const char *key;
    Py_ssize_t key_size;
    long long count;
    int sequence, keeps_shapes;
    if (!PyArg_ParseTuple(tuple, "s#pOLIOp", &key, &key_size, &sequence, &type, &count,
                          &sink->dtype, &shape, &keeps_shapes))
        return false;
    sink->key = cursor_over((const uint8_t *)key, (size_t)key_size);
    sink->sequence = sequence;
    sink->count = count;
    sink->keeps_shapes = keeps_shapes;
    if (shape != Py_None && !(sink->shape = views_read(views, shape, sizeof(int64_t), &sink->rank)))
        return false;
    return parse_value_type(type, &sink->type) && parse_kind(sink->type, sink->dtype, &sink->kind);
}

/* The counts of a Sink, then its parts. */
static PyObject *describe_sink(Sink *sink) {
    const uint64_t counts[] = {sink->nulls, sink->values, sink->parts[PART_DATA].size, sink->bytes};
    enum { COUNTS = sizeof counts / sizeof *counts };
    PyObject *tuple = PyTuple_New(COUNTS + PART_COUNT);
    for (Py_ssize_t i = 0; tuple && i < COUNTS + PART_COUNT; i++) {
        PyObject *item = i < COUNTS ? PyLong_FromUnsignedLongLong(counts[i])
                                    : memory_from(&sink->parts[i - COUNTS]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *hand_over(Sink *sink, PyObject *target, size_t rows) {
    if (!target) return NULL;
    if (target != Py_None && target_fill(target, sink, rows)) return Py_NewRef(Py_None);
    return PyErr_Occurred() ? NULL : describe_sink(sink);
}

static PyObject *run_decoder(const Block *block, RecordKind record, Sink *sinks, size_t count,
                             PyObject *targets) {
    Outcome outcome = {0};
    Py_BEGIN_ALLOW_THREADS
    decode_block(block, record, sinks, count, &outcome);
    Py_END_ALLOW_THREADS
    if (outcome.problem == PROBLEM_NO_MEMORY) return PyErr_NoMemory();
    if (outcome.problem == PROBLEM_TOO_MUCH) return Py_NewRef(Py_None);
    if (outcome.problem == PROBLEM_RECORD)
        return Py_BuildValue("nns", (Py_ssize_t)outcome.row,
                             (Py_ssize_t)(outcome.sink ? outcome.sink - sinks : -1),
                             outcome.reason);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *target = targets ? PyList_GetItem(targets, (Py_ssize_t)i) : Py_None;
        PyObject *item = hand_over(&sinks[i], target, block->count);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *offsets, *tuples, *targets = NULL;
    unsigned char record;
    if (!PyArg_ParseTuple(args, "OObO!|O!", &data, &offsets, &record, &PyTuple_Type, &tuples,
                          &PyList_Type, &targets) ||
        !require(record <= RECORD_RAW, "a kind of record"))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuples);
    Sink *sinks = PyMem_Calloc(count, sizeof(Sink));
    if (!sinks) return PyErr_NoMemory();
    Views views = {0};
    Block block;
    bool parsed = views_block(&views, data, offsets, &block);
    parsed = parsed && require(!targets || (size_t)PyList_Size(targets) == count, "equal lengths");
    for (size_t i = 0; parsed && i < count; i++) {
        parsed = parse_sink(&views, PyTuple_GetItem(tuples, (Py_ssize_t)i), &sinks[i]);
        sinks[i].skips_long = targets && PyList_GetItem(targets, (Py_ssize_t)i) != Py_None;
    }
    PyObject *result =
        parsed ? run_decoder(&block, (RecordKind)record, sinks, count, targets) : NULL;
    for (size_t i = 0; i < count; i++) {
        for (int part = 0; part < PART_COUNT; part++) free(sinks[i].parts[part].data);
        free(sinks[i].skipped.data);
    }
    PyMem_Free(sinks);
    return views_release(&views, result);
}

PyMethodDef decode_methods[] = {
    {"decode", decode, METH_VARARGS, NULL},
    {0},
};
