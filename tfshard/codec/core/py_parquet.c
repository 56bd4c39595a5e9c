/* Bindings for parquet_metadata.h and parquet_column.h. */
#include "py_views.h"

#include <stdlib.h>

#include "parquet_column.h"

static const char DECODER_NAME[] = "tfshard.parquet_decoder", ARRAY_NAME[] = "arrow_array";

/* As in parquet_pages.py. */
typedef struct {
    uint64_t leaf, physical_type, stored_width, width, list_width;
    uint64_t has_nullable_lists, has_nullable_values, keeps_validity;
} LeafLayout;

typedef struct {
    PageFile file; /* first, so that its functions can find the rest */
    PyObject *allocate, *unpack;
    size_t column_count;
    ParquetColumn *columns;
    Chunk *chunks;    /* a column's are side by side */
    bool is_unusable; /* it has failed, or another thread is using it */
} Decoder;

static PyObject *bytes_of(const uint8_t *data, size_t size) {
    return PyBytes_FromStringAndSize((const char *)data, (Py_ssize_t)size);
}

static PyObject *parse_footer(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *object, *result = NULL;
    Py_ssize_t first, stop;
    if (!PyArg_ParseTuple(args, "Onn", &object, &first, &stop)) return NULL;
    Views views = {0};
    size_t size;
    const uint8_t *bytes = views_read(&views, object, 1, &size);
    Footer footer = {0};
    if (bytes && footer_parse(cursor_over(bytes, size), (size_t)first, (size_t)stop, &footer))
        result = Py_BuildValue(
            "NNnNN", bytes_of(footer.before_rows.at, cursor_left(footer.before_rows)),
            bytes_of(footer.after_rows.at, cursor_left(footer.after_rows)),
            (Py_ssize_t)footer.leaves, bytes_of(footer.groups.data, footer.groups.size),
            bytes_of(footer.chunks.data, footer.chunks.size));
    else if (bytes) result = Py_NewRef(Py_None);
    free(footer.groups.data);
    free(footer.chunks.data);
    return views_release(&views, result);
}

static PyObject *shortest_bound(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *object, *result = NULL;
    Py_ssize_t leaf;
    if (!PyArg_ParseTuple(args, "On", &object, &leaf)) return NULL;
    Views views = {0};
    size_t size;
    const uint8_t *bytes = views_read(&views, object, 1, &size);
    if (bytes)
        result = PyLong_FromSize_t(footer_shortest_bound(cursor_over(bytes, size), (size_t)leaf));
    return views_release(&views, result);
}

static void end_loan(void **loan) {
    Views views = *loan;
    *loan = views_release(&views, NULL);
}

/* Borrows `object`, a new reference or NULL, if it is a buffer of `size` bytes. */
static uint8_t *start_loan(void **loan, PyObject *object, size_t size, bool writes) {
    Views views = {0};
    size_t found = 0;
    uint8_t *data = NULL;
    if (object && object != Py_None)
        data = writes ? views_write(&views, object, 1, &found)
                      : (uint8_t *)views_read(&views, object, 1, &found);
    Py_XDECREF(object);
    *loan = views;
    return found == size ? data : NULL;
}

static uint8_t *allocate_page(PageFile *file, void **loan, size_t size) {
    PyGILState_STATE state = PyGILState_Ensure();
    end_loan(loan);
    PyObject *buffer = PyObject_CallFunction(((Decoder *)file)->allocate, "n", (Py_ssize_t)size);
    uint8_t *data = start_loan(loan, buffer, size, true);
    PyGILState_Release(state);
    return data;
}

static const uint8_t *unpack_page(PageFile *file, void **loan, uint64_t codec, uint64_t start,
                                  const PageHeader *header) {
    PyGILState_STATE state = PyGILState_Ensure();
    end_loan(loan);
    size_t levels = levels_size(header);
    PyObject *buffer = PyObject_CallFunction(
        ((Decoder *)file)->unpack, "KKnnnL", (unsigned long long)codec, (unsigned long long)start,
        (Py_ssize_t)header->stored_size, (Py_ssize_t)levels, (Py_ssize_t)(header->size - levels),
        (long long)header->crc);
    const uint8_t *data = start_loan(loan, buffer, header->size - levels, false);
    PyGILState_Release(state);
    return data;
}

static void free_decoder(PyObject *capsule) {
    Decoder *decoder = PyCapsule_GetPointer(capsule, DECODER_NAME);
    for (size_t i = 0; i < decoder->column_count; i++) {
        end_loan(&decoder->columns[i].dictionary_memory.loan);
        end_loan(&decoder->columns[i].page_memory.loan);
        parquet_column_free(&decoder->columns[i]);
    }
    Py_DECREF(decoder->allocate);
    Py_DECREF(decoder->unpack);
    free(decoder->file.window.data);
    free(decoder->columns);
    free(decoder->chunks);
    free(decoder);
}

static bool is_sound(const LeafLayout *layout, size_t leaves) {
    uint64_t stored = layout->stored_width, width = layout->width, lists = layout->list_width;
    bool is_wide = width == 4 || width == 8, is_narrow = width == 1 || width == 2;
    return layout->leaf < leaves && (!lists || lists == 4 || lists == 8) &&
           (is_narrow ? stored == 4 : is_wide && (!stored || stored == width));
}

/* False if a chunk cannot be decoded, or with an exception set. */
static bool add_columns(Decoder *decoder, const LeafLayout *layouts, size_t count,
                        const Chunk *chunks, size_t groups, size_t leaves) {
    decoder->columns = calloc(count, sizeof(ParquetColumn));
    decoder->chunks = calloc(count, groups * sizeof(Chunk));
    if (!decoder->columns || !decoder->chunks) return PyErr_NoMemory();
    decoder->column_count = count;
    for (size_t i = 0; i < count; i++) {
        const LeafLayout *layout = &layouts[i];
        if (!require(is_sound(layout, leaves), "a known layout of a leaf")) return false;
        Chunk *own = decoder->chunks + i * groups;
        for (size_t group = 0; group < groups; group++) {
            own[group] = chunks[group * leaves + layout->leaf];
            if (!own[group].is_decodable || own[group].physical_type != layout->physical_type)
                return false;
        }
        decoder->columns[i] = (ParquetColumn){
            .list_width = layout->list_width,
            .has_nullable_lists = layout->has_nullable_lists,
            .has_nullable_values = layout->has_nullable_values,
            .keeps_validity = layout->keeps_validity,
            .later_chunks = own,
            .later_chunk_count = groups,
            .values = {.stored_width = layout->stored_width, .width = layout->width},
        };
    }
    return true;
}

static PyObject *new_decoder(PageFile file, PyObject *allocate, PyObject *unpack) {
    Decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(decoder, DECODER_NAME, free_decoder);
    if (capsule) *decoder = (Decoder){file, Py_NewRef(allocate), .unpack = Py_NewRef(unpack)};
    else free(decoder);
    return capsule;
}

static PyObject *open_parquet(PyObject *Py_UNUSED(module), PyObject *args) {
    PageFile file = {.allocate = allocate_page, .unpack = unpack_page};
    PyObject *layouts_object, *chunks_object, *allocate, *unpack;
    Py_ssize_t size, leaves;
    if (!PyArg_ParseTuple(args, "inOOnOO", &file.descriptor, &size, &layouts_object, &chunks_object,
                          &leaves, &allocate, &unpack) ||
        !require(size >= 0 && leaves > 0, "a file with a leaf"))
        return NULL;
    file.size = (size_t)size;
    Views views = {0};
    size_t layout_words, chunk_words;
    const LeafLayout *layouts = views_read(&views, layouts_object, 8, &layout_words);
    const Chunk *chunks = views_read(&views, chunks_object, 8, &chunk_words);
    size_t count = 8 * layout_words / sizeof *layouts;
    size_t groups = 8 * chunk_words / sizeof *chunks / (size_t)leaves;
    if (!chunks || !require(count && groups, "a column and a row group"))
        return views_release(&views, NULL);
    PyObject *result = new_decoder(file, allocate, unpack);
    if (result && !add_columns(PyCapsule_GetPointer(result, DECODER_NAME), layouts, count, chunks,
                               groups, (size_t)leaves)) {
        Py_DECREF(result);
        result = PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    return views_release(&views, result);
}

static bool decode_batch(Decoder *decoder, size_t rows, ArrowArray *out) {
    ArrowBatch *batch = batch_new(decoder->column_count);
    if (!batch) return false;
    size_t done = 0;
    while (done < decoder->column_count &&
           parquet_column_read(&decoder->columns[done], &decoder->file, rows,
                               batch_column(batch, done)))
        done++;
    bool is_lent = done == decoder->column_count && batch_lend(batch, rows, out);
    batch_drop(batch);
    return is_lent;
}

static void free_array(PyObject *capsule) {
    ArrowArray *array = PyCapsule_GetPointer(capsule, ARRAY_NAME);
    if (array->release) array->release(array); /* unless Arrow has taken it */
    free(array);
}

static PyObject *read_parquet(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(args, "On", &capsule, &rows) || !require(rows > 0, "a number of rows"))
        return NULL;
    Decoder *decoder = PyCapsule_GetPointer(capsule, DECODER_NAME);
    if (!decoder) return NULL;
    if (decoder->is_unusable) return Py_NewRef(Py_None);
    ArrowArray *array = calloc(1, sizeof *array);
    if (!array) return PyErr_NoMemory();
    PyObject *result = PyCapsule_New(array, ARRAY_NAME, free_array);
    if (!result) {
        free(array);
        return NULL;
    }
    bool is_decoded;
    decoder->is_unusable = true;
    Py_BEGIN_ALLOW_THREADS
    is_decoded = decode_batch(decoder, (size_t)rows, array);
    Py_END_ALLOW_THREADS
    decoder->is_unusable = !is_decoded;
    if (is_decoded) return result;
    Py_DECREF(result);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyMethodDef parquet_methods[] = {
    {"parse_footer", parse_footer, METH_VARARGS, NULL},
    {"shortest_bound", shortest_bound, METH_VARARGS, NULL},
    {"open_parquet", open_parquet, METH_VARARGS, NULL},
    {"read_parquet", read_parquet, METH_VARARGS, NULL},
    {0},
};
