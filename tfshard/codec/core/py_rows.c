/* Makes a NumPy array for each row of a column, which from Python costs far more than decoding it.
 *
 * It calls NumPy's C API by the places in its table of functions, which are fixed for an ABI
 * version. So the core builds without NumPy's headers, and one build serves every NumPy 2. */
#include "py_objects.h"

enum { NUMPY_ABI = 0x02000000, NUMPY_WRITEABLE = 0x400, NUMPY_MAX_RANK = 64 };
enum { API_ABI_VERSION = 0, API_ARRAY_TYPE = 2, API_NEW_FROM_DESCR = 94, API_SET_BASE = 282 };

typedef struct {
    PyObject_HEAD
    char *data;
} ArrayHead;

/* Both functions take over a reference: to the dtype, and to the base. */
static struct {
    PyTypeObject *array_type;
    PyObject *(*new_array)(PyTypeObject *type, PyObject *dtype, int rank, const Py_ssize_t *shape,
                           const Py_ssize_t *strides, void *data, int flags, PyObject *parent);
    int (*set_base)(PyObject *array, PyObject *base);
} numpy;

/* Returns false, with no exception set, for a NumPy of another ABI. */
static bool load_numpy(void) {
    if (numpy.array_type) return true;
    PyObject *module = PyImport_ImportModule("numpy._core._multiarray_umath");
    PyObject *capsule = module ? PyObject_GetAttrString(module, "_ARRAY_API") : NULL;
    void **table = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    PyErr_Clear();
    if (!table) return false;
    unsigned (*abi_version)(void);
    memcpy(&abi_version, &table[API_ABI_VERSION], sizeof abi_version);
    if (abi_version() != NUMPY_ABI) return false;
    memcpy(&numpy.new_array, &table[API_NEW_FROM_DESCR], sizeof numpy.new_array);
    memcpy(&numpy.set_base, &table[API_SET_BASE], sizeof numpy.set_base);
    numpy.array_type = table[API_ARRAY_TYPE];
    return true;
}

typedef struct {
    PyObject *values, *dtype;
    char *data;
    size_t item_size, item_count;
    const uint64_t *offsets, *shapes;
    const int64_t *ranks; /* negative for a null */
    size_t shape_width;
    bool as_views;
} Rows;

static PyObject *new_row(const Rows *rows, size_t row) {
    const uint64_t start = rows->offsets[row], stop = rows->offsets[row + 1];
    const size_t rank = (size_t)rows->ranks[row];
    Py_ssize_t shape[NUMPY_MAX_RANK];
    uint64_t count = 1;
    bool fits = start <= stop && stop <= rows->item_count &&
                rank <= smaller(rows->shape_width, NUMPY_MAX_RANK);
    for (size_t axis = 0; fits && axis < rank; axis++) {
        uint64_t size = rows->shapes[row * rows->shape_width + axis];
        fits = size <= PY_SSIZE_T_MAX && !__builtin_mul_overflow(count, size, &count);
        shape[axis] = (Py_ssize_t)size;
    }
    if (!require(fits && count == stop - start, "shapes that NumPy allows and the values fill"))
        return NULL;
    char *data = rows->data + start * rows->item_size;
    PyObject *array = numpy.new_array(numpy.array_type, Py_NewRef(rows->dtype), (int)rank, shape,
                                      NULL, rows->as_views ? data : NULL,
                                      rows->as_views ? NUMPY_WRITEABLE : 0, NULL);
    if (!array) return NULL;
    if (!rows->as_views) memcpy(((ArrayHead *)array)->data, data, count * rows->item_size);
    else if (numpy.set_base(array, Py_NewRef(rows->values)) < 0) Py_CLEAR(array);
    return array;
}

static bool fill_each(PyObject *array, const Rows *rows, size_t count) {
    Py_buffer out;
    if (!borrow_objects(array, count, &out)) return false;
    PyObject **places = out.buf;
    bool done = true;
    for (size_t row = 0; done && row < count; row++)
        done = rows->ranks[row] < 0 || put_object(&places[row], new_row(rows, row));
    PyBuffer_Release(&out);
    return done;
}

/* Returns the size of a dtype's items, or 0 if they are more than their bytes, as objects are. */
static size_t plain_item_size(PyObject *dtype) {
    PyObject *has_objects = PyObject_GetAttrString(dtype, "hasobject");
    PyObject *size = has_objects == Py_False ? PyObject_GetAttrString(dtype, "itemsize") : NULL;
    size_t item_size = size ? PyLong_AsSize_t(size) : 0;
    Py_XDECREF(has_objects);
    Py_XDECREF(size);
    return item_size;
}

static PyObject *fill_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!load_numpy()) return Py_NewRef(Py_False);
    PyObject *out, *offsets, *shapes, *ranks;
    Rows rows;
    int as_views;
    if (!PyArg_ParseTuple(args, "OOOOOp", &out, &rows.values, &offsets, &shapes, &ranks,
                          &as_views) ||
        !require(Py_TYPE(rows.values) == numpy.array_type, "a plain array of values") ||
        !(rows.dtype = PyObject_GetAttrString(rows.values, "dtype")))
        return NULL;
    Views views = {0};
    size_t size, bounds, sizes, count;
    rows.as_views = as_views;
    rows.item_size = plain_item_size(rows.dtype);
    rows.data = views_write(&views, rows.values, 1, &size);
    rows.offsets = views_read(&views, offsets, sizeof(int64_t), &bounds);
    rows.shapes = views_read(&views, shapes, sizeof(int64_t), &sizes);
    rows.ranks = views_read(&views, ranks, sizeof(int64_t), &count);
    PyObject *result = NULL;
    if (rows.ranks && require(bounds == count + 1, "equal lengths")) {
        rows.item_count = rows.item_size ? size / rows.item_size : 0;
        rows.shape_width = count ? sizes / count : 0;
        if (!rows.item_size) result = Py_NewRef(Py_False);
        else if (fill_each(out, &rows, count)) result = Py_NewRef(Py_True);
    }
    Py_DECREF(rows.dtype);
    return views_release(&views, result);
}

PyMethodDef rows_methods[] = {
    {"fill_rows", fill_rows, METH_VARARGS, NULL},
    {0},
};
