#include "py_targets.h"

#include "py_objects.h"

static bool fill_strings(PyObject *array, const Sink *sink, size_t rows, Bitmap present) {
    const Buffer *data = &sink->parts[PART_DATA];
    const Skipped *skipped = (const Skipped *)sink->skipped.data;
    const size_t skipped_count = sink->skipped.size / sizeof *skipped;
    uint64_t size = data->size;
    for (size_t i = 0; i < skipped_count; i++) size += cursor_left(skipped[i].string);
    if (sink->type.width == 4 && size > INT32_MAX) return false;
    Cursor bytes = cursor_over(data->data ? data->data : (const uint8_t *)"", data->size);
    const Values strings = {sink->type, rows, sink->parts[PART_ITEMS].data, bytes};
    Py_buffer out;
    if (!objects_fill(array, &strings, present) || !borrow_objects(array, rows, &out)) return false;
    bool done = true;
    for (size_t i = 0; done && i < skipped_count; i++) {
        PyObject *object = string_object(skipped[i].string, sink->type.element == ELEMENT_TEXT);
        PyObject **place = (PyObject **)out.buf + skipped[i].index;
        if ((done = object != NULL)) {
            Py_DECREF(*place);
            *place = object;
        }
    }
    PyBuffer_Release(&out);
    return done;
}

static void mark_nulls(uint8_t *values, size_t width, const uint8_t *filler, uint8_t *nulls,
                       size_t rows, Bitmap present) {
    memset(nulls, 0, rows);
    for (size_t first = 0; first < rows; first += 64) {
        size_t count = smaller(rows - first, 64);
        for (uint64_t absent = ~bitmap_word(present, first, count) & low_bits(count); absent;) {
            size_t row = first + take_lowest_bit(&absent);
            memcpy(values + row * width, filler, width);
            nulls[row] = 1;
        }
    }
}

static bool fill_numbers(Views *views, PyObject *target, const Sink *sink, size_t rows,
                         Bitmap present) {
    const size_t width = sink->type.width;
    size_t size, flags, filler_size;
    uint8_t *values = views_write(views, PyTuple_GetItem(target, 0), 1, &size);
    if (!values || !require(size == rows * width, "room for each value")) return false;
    if (rows) memcpy(values, sink->parts[PART_ITEMS].data, size);
    if (PyTuple_GetItem(target, 1) == Py_None) return !sink->nulls;
    uint8_t *nulls = views_write(views, PyTuple_GetItem(target, 1), 1, &flags);
    const uint8_t *filler = views_read(views, PyTuple_GetItem(target, 2), 1, &filler_size);
    if (!filler || !require(flags == rows && filler_size == width, "a flag a row, and one filler"))
        return false;
    mark_nulls(values, width, filler, nulls, rows, present);
    return true;
}

bool target_fill(PyObject *target, const Sink *sink, size_t rows) {
    if (!require(PyTuple_Check(target) && PyTuple_Size(target) == 3, "a Target") ||
        !require(sink->count == 1 && !sink->sequence && !sink->dtype && sink->values == rows,
                 "a Sink of one value a record"))
        return false;
    const Bitmap present = {sink->nulls ? sink->parts[PART_PRESENT].data : NULL, 0};
    if (is_string(sink->type))
        return (!sink->nulls || PyTuple_GetItem(target, 1) != Py_None) &&
               fill_strings(PyTuple_GetItem(target, 0), sink, rows, present);
    Views views = {0};
    bool filled = fill_numbers(&views, target, sink, rows, present);
    views_release(&views, NULL);
    return filled;
}
