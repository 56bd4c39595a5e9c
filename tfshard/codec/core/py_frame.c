/* Bindings for frame.h and crc32c.h. */
#include "py_views.h"

#include "crc32c.h"

/* Taking the GIL back can cost more than summing this much. */
enum { CRC_BYTES_WITH_GIL = 64 << 10 };

static PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object;
    unsigned int crc = 0;
    if (!PyArg_ParseTuple(args, "O|I", &data_object, &crc)) return NULL;
    Views views = {0};
    size_t size;
    const uint8_t *data = views_read(&views, data_object, 1, &size);
    if (!data) return views_release(&views, NULL);
    PyThreadState *thread = size > CRC_BYTES_WITH_GIL ? PyEval_SaveThread() : NULL;
    crc = crc32c_extend(crc, data, size);
    if (thread) PyEval_RestoreThread(thread);
    return views_release(&views, PyLong_FromUnsignedLong(crc));
}

static PyObject *seal(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object, *offsets_object;
    if (!PyArg_ParseTuple(args, "OO", &data_object, &offsets_object)) return NULL;
    Views views = {0};
    size_t size, count, row = 1;
    uint8_t *data = views_write(&views, data_object, 1, &size);
    const int64_t *offsets = views_read(&views, offsets_object, sizeof(int64_t), &count);
    if (!offsets) return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    for (; row < count; row++) {
        uint64_t start = (uint64_t)offsets[row - 1], stop = (uint64_t)offsets[row];
        if (start > stop || stop > size || stop - start < FRAME_OVERHEAD) break;
        frame_seal(data + start, (size_t)(stop - start) - FRAME_OVERHEAD);
    }
    Py_END_ALLOW_THREADS
    return views_release(&views,
                         require(row >= count, "room for each frame") ? Py_NewRef(Py_None) : NULL);
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *offsets;
    if (!PyArg_ParseTuple(args, "OO", &data, &offsets)) return NULL;
    Views views = {0};
    Block block;
    if (!views_block(&views, data, offsets, &block)) return views_release(&views, NULL);
    FrameStatus status = FRAME_SOUND;
    Cursor payload;
    size_t row = 0;
    Py_BEGIN_ALLOW_THREADS
    while (row < block.count && !(status = block_payload(&block, row, &payload))) row++;
    Py_END_ALLOW_THREADS
    return views_release(&views, status ? Py_BuildValue("ns", (Py_ssize_t)row, frame_reason(status))
                                        : Py_NewRef(Py_None));
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object, *ends_object;
    if (!PyArg_ParseTuple(args, "OO", &data_object, &ends_object)) return NULL;
    Views views = {0};
    size_t size, room, count = 0;
    const uint8_t *data = views_read(&views, data_object, 1, &size);
    int64_t *ends = views_write(&views, ends_object, sizeof(int64_t), &room);
    if (!ends || !require(room >= size / FRAME_OVERHEAD, "room for each record's end"))
        return views_release(&views, NULL);
    Cursor rest = cursor_over(data, size), payload;
    FrameStatus status;
    Py_BEGIN_ALLOW_THREADS
    while (!(status = frame_next(&rest, &payload))) ends[count++] = rest.at - data;
    Py_END_ALLOW_THREADS
    bool cut = status == FRAME_CUT_SHORT, has_header = cursor_left(rest) >= FRAME_HEADER;
    unsigned long long needed = cut && has_header ? load64(rest.at) + FRAME_OVERHEAD : 0;
    return views_release(
        &views, Py_BuildValue("nzK", (Py_ssize_t)count, cut ? NULL : frame_reason(status), needed));
}

static PyObject *find_header(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object;
    Py_ssize_t start;
    if (!PyArg_ParseTuple(args, "On", &data_object, &start)) return NULL;
    Views views = {0};
    size_t size;
    int64_t found;
    const uint8_t *data = views_read(&views, data_object, 1, &size);
    if (!data || !require(start >= 0, "a start of 0 or more")) return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    found = frame_find_header(data, size, (size_t)start);
    Py_END_ALLOW_THREADS
    return views_release(&views, PyLong_FromLongLong(found));
}

PyMethodDef frame_methods[] = {
    {"crc32c", checksum, METH_VARARGS, NULL},
    {"seal", seal, METH_VARARGS, NULL},
    {"check", check, METH_VARARGS, NULL},
    {"scan", scan, METH_VARARGS, NULL},
    {"find_header", find_header, METH_VARARGS, NULL},
    {0},
};
