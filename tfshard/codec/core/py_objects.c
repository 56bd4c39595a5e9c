/* Strings and bytes as Python objects, which is most of the cost of a batch of text. */
#include "py_objects.h"

#include <string.h>

/* Categories repeat, so the objects of short values are kept and handed out again. A value has one
 * slot, and replaces what was there. The GIL guards the table; full, it holds about 6 MB. */
enum { SLOT_BITS = 16, KEY_BYTES = 16, GROUP = 64 };

typedef struct {
    uint64_t words[2]; /* the value, zeros, and in the last byte its size and kind */
} Key;

typedef struct {
    Key key;
    PyObject *object;
} Slot;

static Slot slots[1 << SLOT_BITS];
static int cache_is_on = true; /* the benchmark turns it off, to measure what it gains */

/* Reads KEY_BYTES, of which `size` are the value's. */
static Key key_of(const uint8_t *bytes, size_t size, bool text) {
    static const uint8_t ones[2 * KEY_BYTES] = {255, 255, 255, 255, 255, 255, 255, 255,
                                                255, 255, 255, 255, 255, 255, 255, 255};
    static const uint8_t last_byte[8] = {[7] = 1};
    Key key, mask;
    uint64_t unit;
    memcpy(&key, bytes, KEY_BYTES);
    memcpy(&mask, ones + KEY_BYTES - size, KEY_BYTES);
    memcpy(&unit, last_byte, sizeof unit);
    key.words[0] &= mask.words[0];
    key.words[1] = (key.words[1] & mask.words[1]) | unit * (size << 1 | text);
    return key;
}

static PyObject *new_object(const uint8_t *bytes, size_t size, bool text) {
    return text ? PyUnicode_DecodeUTF8((const char *)bytes, (Py_ssize_t)size, NULL)
                : PyBytes_FromStringAndSize((const char *)bytes, (Py_ssize_t)size);
}

static Slot *slot_of(Key key) {
    uint64_t hash = key.words[0] * 0x9E3779B97F4A7C15u;
    return &slots[(hash ^ hash >> 32 ^ key.words[1]) * 0xBF58476D1CE4E5B9u >> (64 - SLOT_BITS)];
}

static PyObject *shared_object(Slot *slot, Key key, const uint8_t *bytes, size_t size, bool text) {
    if (!slot->object || memcmp(&slot->key, &key, KEY_BYTES)) {
        PyObject *object = new_object(bytes, size, text);
        if (!object) return NULL;
        Py_XDECREF(slot->object);
        *slot = (Slot){key, object};
    }
    Py_INCREF(slot->object);
    return slot->object;
}

/* Up to GROUP values. Their slots, then their objects, are fetched ahead so that misses overlap. */
static bool fill_group(PyObject **out, const Values *strings, size_t first, uint64_t valid) {
    const bool text = strings->type.element == ELEMENT_TEXT;
    Cursor values[GROUP];
    Key keys[GROUP];
    Slot *found[GROUP];
    uint8_t rows[GROUP];
    size_t count = 0;
    for (; valid; count++) {
        size_t row = take_lowest_bit(&valid);
        if (out[row] != Py_None) return require(false, "an output that holds only None");
        Cursor value = values[count] = strings_at(strings, first + row, first + row + 1);
        rows[count] = (uint8_t)row;
        found[count] = NULL;
        if (cache_is_on && cursor_left(value) < KEY_BYTES &&
            strings->data.end - value.at >= KEY_BYTES) {
            keys[count] = key_of(value.at, cursor_left(value), text);
            found[count] = slot_of(keys[count]);
            __builtin_prefetch(found[count]);
        }
    }
    for (size_t i = 0; i < count; i++)
        if (found[i]) __builtin_prefetch(found[i]->object, 1);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *bytes = values[i].at;
        size_t length = cursor_left(values[i]);
        PyObject *object = found[i] ? shared_object(found[i], keys[i], bytes, length, text)
                                    : new_object(bytes, length, text);
        if (!object) return false;
        out[rows[i]] = object;
        Py_DECREF(Py_None);
    }
    return true;
}

bool objects_fill(PyObject *array, const Values *strings, Bitmap valid) {
    const size_t count = strings->count, size = cursor_left(strings->data);
    Py_buffer out;
    if (PyObject_GetBuffer(array, &out, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_ND) < 0) return false;
    bool done =
        require(out.format && !strcmp(out.format, "O"), "an array of objects") &&
        require((size_t)out.len == count * sizeof(PyObject *), "equal lengths") &&
        require(offsets_are_sound(strings->items, strings->type.width, count, size),
                "sound offsets");
    for (size_t i = 0; done && i < count; i += GROUP) {
        size_t group = smaller(count - i, GROUP);
        uint64_t word = bitmap_word(valid, i, group) & low_bits(group);
        done = fill_group((PyObject **)out.buf + i, strings, i, word);
    }
    PyBuffer_Release(&out);
    return done;
}

static PyObject *fill_objects(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *out, *data_object, *offsets_object, *valid_object;
    int text;
    if (!PyArg_ParseTuple(args, "OOOOp", &out, &data_object, &offsets_object, &valid_object, &text))
        return NULL;
    Views views = {0};
    size_t size, bounds, flag_bytes;
    const uint8_t *data = views_read(&views, data_object, 1, &size);
    const uint8_t *offsets = views_read(&views, offsets_object, sizeof(int64_t), &bounds);
    const uint8_t *valid = views_read(&views, valid_object, 1, &flag_bytes);
    if (!valid ||
        !require(bounds && (!flag_bytes || flag_bytes == (bounds + 6) / 8), "equal lengths"))
        return views_release(&views, NULL);
    const ValueType type = {text ? ELEMENT_TEXT : ELEMENT_BYTES, sizeof(int64_t)};
    const Values strings = {type, bounds - 1, offsets, cursor_over(data, size)};
    bool done = objects_fill(out, &strings, (Bitmap){flag_bytes ? valid : NULL, 0});
    return views_release(&views, done ? Py_NewRef(Py_None) : NULL);
}

static PyObject *use_string_cache(PyObject *Py_UNUSED(module), PyObject *args) {
    return PyArg_ParseTuple(args, "p", &cache_is_on) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef objects_methods[] = {
    {"use_string_cache", use_string_cache, METH_VARARGS, NULL},
    {"fill_objects", fill_objects, METH_VARARGS, NULL},
    {0},
};
