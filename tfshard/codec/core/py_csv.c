/* Bindings for csv_find.h, csv_grid.h, csv_number.h and csv_samples.h. */
#include "py_memory.h"

#include <stdlib.h>

#include "csv_find.h"
#include "csv_number.h"
#include "csv_samples.h"

/* Some columns of a grid. */
typedef struct {
    CsvGrid grid;
    const int64_t *columns;
    size_t count;
} Selection;

/* The validity of each selected column. */
typedef struct {
    uint8_t *bits;
    size_t stride;
    int64_t *nulls;
} Validities;

static bool view_selection(Views *views, PyObject *grid_object, PyObject *columns_object,
                           Selection *selection) {
    CsvGrid *grid = &selection->grid;
    PyObject *text_object, *bounds_object;
    Py_ssize_t width;
    int has_doubled;
    if (!require(PyTuple_Check(grid_object), "a grid") ||
        !PyArg_ParseTuple(grid_object, "OiOnp", &text_object, &grid->quote, &bounds_object, &width,
                          &has_doubled))
        return false;
    size_t size, bound_count;
    const uint8_t *text = views_read(views, text_object, 1, &size);
    grid->bounds = views_read(views, bounds_object, sizeof(uint32_t), &bound_count);
    selection->columns = views_read(views, columns_object, sizeof(int64_t), &selection->count);
    if (!selection->columns || !require(width > 0 && width < INT32_MAX, "a width")) return false;
    grid->text = cursor_over(text, size);
    grid->width = (size_t)width;
    grid->rows = bound_count / (grid->width + 1);
    grid->has_doubled = has_doubled;
    for (size_t i = 0; i < selection->count; i++)
        if (!require((uint64_t)selection->columns[i] < grid->width, "columns of the grid"))
            return false;
    return require(selection->count <= grid->width && grid->rows < INT32_MAX, "fewer cells");
}

static bool view_words(Views *views, PyObject *data_object, PyObject *offsets_object,
                       CsvWords *words) {
    size_t size, count;
    const uint8_t *data = views_read(views, data_object, 1, &size);
    const int32_t *offsets = views_read(views, offsets_object, sizeof(int32_t), &count);
    return offsets &&
           require(count && csv_words_init(words, cursor_over(data, size), offsets, count - 1),
                   "offsets within the words");
}

/* Borrows a buffer of exactly `count` items. */
static void *view_items(Views *views, PyObject *object, size_t item, size_t count) {
    size_t found;
    void *items = views_write(views, object, item, &found);
    return items && require(found == count, "buffers that fit the grid") ? items : NULL;
}

static bool view_bytes(Views *views, PyObject *object, CsvBytes *bytes) {
    bytes->data = views_write(views, object, 1, &bytes->capacity);
    bytes->size = 0;
    return bytes->data && require(bytes->capacity <= INT32_MAX, "less than 2 GiB of text");
}

static bool view_validities(Views *views, PyObject *bits_object, PyObject *nulls_object,
                            const Selection *selection, Validities *valid) {
    valid->stride = (selection->grid.rows + 63) / 64 * 8;
    valid->bits = view_items(views, bits_object, 1, selection->count * valid->stride);
    valid->nulls = view_items(views, nulls_object, sizeof(int64_t), selection->count);
    return valid->nulls != NULL;
}

static PyObject *find(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *text_object, *wanted_object;
    if (!PyArg_ParseTuple(args, "OO", &text_object, &wanted_object)) return NULL;
    Views views = {0};
    size_t size, count;
    const uint8_t *text = views_read(&views, text_object, 1, &size);
    const uint8_t *wanted = views_read(&views, wanted_object, 1, &count);
    if (!wanted) return views_release(&views, NULL);
    Buffer places = {0};
    bool done;
    Py_BEGIN_ALLOW_THREADS
    done = csv_find(cursor_over(text, size), cursor_over(wanted, count), &places);
    Py_END_ALLOW_THREADS
    PyObject *result = done ? memory_from(&places) : PyErr_NoMemory();
    free(places.data);
    return views_release(&views, result);
}

static PyObject *split(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *text_object, *bounds_object;
    int quote;
    Py_ssize_t width;
    char delimiter;
    if (!PyArg_ParseTuple(args, "OiOnc", &text_object, &quote, &bounds_object, &width, &delimiter))
        return NULL;
    Views views = {0};
    size_t size, count;
    const uint8_t *text = views_read(&views, text_object, 1, &size);
    uint32_t *bounds = views_write(&views, bounds_object, sizeof(uint32_t), &count);
    if (!bounds || !require(width > 0, "a width")) return views_release(&views, NULL);
    bool regular, has_doubled = false;
    Py_BEGIN_ALLOW_THREADS
    regular = csv_split(cursor_over(text, size), (CsvDialect){(uint8_t)delimiter, quote}, bounds,
                        count / ((size_t)width + 1), (size_t)width, &has_doubled);
    Py_END_ALLOW_THREADS
    return views_release(&views, regular ? PyBool_FromLong(has_doubled) : Py_NewRef(Py_None));
}

static PyObject *texts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *grid, *columns, *data, *offsets_object, *bits, *nulls;
    if (!PyArg_ParseTuple(args, "OOOOOO", &grid, &columns, &data, &offsets_object, &bits, &nulls))
        return NULL;
    Views views = {0};
    Selection chosen;
    Validities valid;
    CsvBytes bytes;
    if (!view_selection(&views, grid, columns, &chosen) || !view_bytes(&views, data, &bytes) ||
        !view_validities(&views, bits, nulls, &chosen, &valid))
        return views_release(&views, NULL);
    size_t stride = chosen.grid.rows + 1;
    int32_t *offsets = view_items(&views, offsets_object, sizeof(int32_t), chosen.count * stride);
    if (!offsets) return views_release(&views, NULL);
    bool fits = true;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; fits && i < chosen.count; i++) {
        CsvValidity own = {valid.bits + i * valid.stride, 0};
        fits = csv_texts(&chosen.grid, (size_t)chosen.columns[i], &bytes, offsets + i * stride,
                         &own);
        valid.nulls[i] = own.nulls;
    }
    Py_END_ALLOW_THREADS
    return views_release(&views, require(fits, "room for the cells") ? Py_NewRef(Py_None) : NULL);
}

static PyObject *numbers(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *grid, *columns, *word_data, *word_offsets, *values_object, *bits, *nulls;
    char mark;
    int floats;
    if (!PyArg_ParseTuple(args, "OO(OO)cpOOO", &grid, &columns, &word_data, &word_offsets, &mark,
                          &floats, &values_object, &bits, &nulls))
        return NULL;
    Views views = {0};
    Selection chosen;
    Validities valid;
    CsvWords words;
    if (!view_selection(&views, grid, columns, &chosen) ||
        !view_words(&views, word_data, word_offsets, &words) ||
        !view_validities(&views, bits, nulls, &chosen, &valid))
        return views_release(&views, NULL);
    uint8_t *values = view_items(&views, values_object, 8, chosen.count * chosen.grid.rows);
    if (!values) return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < chosen.count; i++) {
        CsvValidity own = {valid.bits + i * valid.stride, 0};
        bool read = csv_numbers(&chosen.grid, (size_t)chosen.columns[i], &words, (uint8_t)mark,
                                floats, values + 8 * i * chosen.grid.rows, &own);
        valid.nulls[i] = read ? own.nulls : -1;
    }
    Py_END_ALLOW_THREADS
    return views_release(&views, Py_NewRef(Py_None));
}

static PyObject *samples(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *grid, *columns, *word_data, *word_offsets, *data, *offsets, *rows, *counts, *ends;
    if (!PyArg_ParseTuple(args, "OO(OO)OOOOO", &grid, &columns, &word_data, &word_offsets, &data,
                          &offsets, &rows, &counts, &ends))
        return NULL;
    Views views = {0};
    Selection chosen;
    CsvWords words;
    CsvSamples out = {0};
    if (!view_selection(&views, grid, columns, &chosen) ||
        !view_words(&views, word_data, word_offsets, &words) ||
        !view_bytes(&views, data, &out.bytes))
        return views_release(&views, NULL);
    out.rows = views_write(&views, rows, sizeof(int32_t), &out.capacity);
    out.counts = view_items(&views, counts, sizeof(int32_t), out.capacity);
    out.offsets = view_items(&views, offsets, sizeof(int32_t), out.capacity + 1);
    int64_t *stops = view_items(&views, ends, sizeof(int64_t), chosen.count);
    if (!stops) return views_release(&views, NULL);
    bool fits = true;
    Py_BEGIN_ALLOW_THREADS
    out.offsets[0] = 0;
    for (size_t i = 0; fits && i < chosen.count; i++) {
        fits = csv_samples(&chosen.grid, (size_t)chosen.columns[i], &words, &out);
        stops[i] = (int64_t)out.count;
    }
    Py_END_ALLOW_THREADS
    return views_release(&views, require(fits, "room for the cells") ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef csv_methods[] = {
    {"csv_find", find, METH_VARARGS, NULL},
    {"csv_split", split, METH_VARARGS, NULL},
    {"csv_texts", texts, METH_VARARGS, NULL},
    {"csv_numbers", numbers, METH_VARARGS, NULL},
    {"csv_samples", samples, METH_VARARGS, NULL},
    {0},
};
