/* Bindings for encode.h. */
#include "py_values.h"

#include "encode.h"

static bool parse_offsets(Views *views, PyObject *object, size_t count, const int64_t **offsets) {
    if (object == Py_None) return true;
    size_t found;
    *offsets = views_read(views, object, sizeof(int64_t), &found);
    return *offsets && require(found == count + 1, "one offset more than there are items");
}

static bool parse_shapes(Views *views, PyObject *tuple, Column *column) {
    if (tuple == Py_None) return true;
    PyObject *dims, *offsets;
    if (!PyArg_ParseTuple(tuple, "IOO", &column->dtype, &dims, &offsets)) return false;
    column->dims = views_read(views, dims, sizeof(int64_t), &column->dim_count);
    return column->dims && parse_offsets(views, offsets, column->cells, &column->dim_offsets);
}

static bool parse_column(Views *views, PyObject *tuple, size_t rows, Column *column) {
    PyObject *values, *present, *offsets, *shapes, *steps, *listed;
    const char *key;
    Py_ssize_t key_size, cells;
    if (!PyArg_ParseTuple(tuple, "s#nOOOOOO", &key, &key_size, &cells, &values, &present, &offsets,
                          &shapes, &steps, &listed) ||
        !require(cells >= 0, "a number of cells"))
        return false;
    column->key = cursor_over((const uint8_t *)key, (size_t)key_size);
    column->cells = (size_t)cells;
    return parse_values(views, values, &column->values) &&
           parse_bitmap(views, present, column->cells, &column->present) &&
           parse_offsets(views, offsets, column->cells, &column->offsets) &&
           parse_shapes(views, shapes, column) &&
           parse_offsets(views, steps, rows, &column->steps) &&
           parse_bitmap(views, listed, rows, &column->listed) &&
           parse_kind(column->values.type, column->dtype, &column->kind) &&
           require(column->kind != KIND_NONE, "values that a list can hold");
}

/* For each Column, its bytes and whether it has bad text. */
static PyObject *describe_columns(const Encoder *encoder) {
    PyObject *list = PyList_New((Py_ssize_t)encoder->column_count);
    for (size_t i = 0; list && i < encoder->column_count; i++) {
        const Column *column = &encoder->columns[i];
        PyObject *pair = Py_BuildValue("KO", (unsigned long long)column->bytes,
                                       column->has_bad_text ? Py_True : Py_False);
        if (!pair || PyList_SetItem(list, (Py_ssize_t)i, pair) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *run_encoder(Views *views, Encoder *encoder, PyObject *allocate) {
    EncodeStatus status;
    Py_BEGIN_ALLOW_THREADS
    status = encode_sizes(encoder);
    Py_END_ALLOW_THREADS
    if (status == ENCODE_NO_MEMORY) return PyErr_NoMemory();
    if (status == ENCODE_UNSOUND) return Py_NewRef(Py_None);
    size_t needed = (size_t)encoder->offsets[encoder->rows] + WRITE_SLACK, size;
    PyObject *described = describe_columns(encoder);
    if (allocate == Py_None) return described ? Py_BuildValue("ON", Py_None, described) : NULL;
    PyObject *buffer =
        described ? PyObject_CallFunction(allocate, "nO", (Py_ssize_t)needed, described) : NULL;
    uint8_t *out = views_write(views, buffer, 1, &size);
    PyObject *result = NULL;
    if (out && require(size >= needed, "room for the records")) {
        Py_BEGIN_ALLOW_THREADS
        encode_records(encoder, out);
        Py_END_ALLOW_THREADS
        result = PyTuple_Pack(2, buffer, described);
    }
    Py_XDECREF(buffer);
    Py_XDECREF(described);
    return result;
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *columns, *offsets, *allocate;
    unsigned char record;
    if (!PyArg_ParseTuple(args, "O!bOO", &PyTuple_Type, &columns, &record, &offsets, &allocate) ||
        !require(record <= RECORD_RAW, "a kind of record"))
        return NULL;
    Views views = {0};
    Encoder encoder = {.column_count = (size_t)PyTuple_Size(columns), .record = (RecordKind)record};
    if (!(encoder.columns = PyMem_Calloc(encoder.column_count, sizeof(Column))))
        return PyErr_NoMemory();
    encoder.offsets = views_write(&views, offsets, sizeof(int64_t), &encoder.rows);
    bool parsed = encoder.offsets && require(encoder.rows-- > 0, "at least one offset");
    for (size_t i = 0; parsed && i < encoder.column_count; i++)
        parsed = parse_column(&views, PyTuple_GetItem(columns, (Py_ssize_t)i), encoder.rows,
                              &encoder.columns[i]);
    PyObject *result = parsed ? run_encoder(&views, &encoder, allocate) : NULL;
    encoder_free(&encoder);
    PyMem_Free(encoder.columns);
    return views_release(&views, result);
}

PyMethodDef encode_methods[] = {
    {"encode", encode, METH_VARARGS, NULL},
    {0},
};
