/* Strings and bytes as Python objects, which is most of the cost of a batch of text. */
#include "py_objects.h"

#include <string.h>

/* Categories repeat, so the objects of short values are kept and handed out again. A value has one
 * slot, which holds the two that came last. The GIL guards the table; full, it holds about 6 MB. */
enum { SLOT_BITS = 15, KEY_BYTES = 16, GROUP = 64 };

/* The cache only slows a column of distinct values. So a group that finds under an eighth of its
 * values there is followed by some that go without. Not by all, or the cache would never warm. */
enum { POOR_SHARE = 8, MOST_GROUPS_WITHOUT = 31 };

typedef struct {
    uint64_t words[2]; /* the value, zeros, and in the last byte its size and kind, never 0 */
} Key;

typedef struct {
    _Alignas(64) Key keys[2]; /* the newer first */
    PyObject *objects[2];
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
    key.words[1] = (key.words[1] & mask.words[1]) | unit * (0x80 | size << 1 | text);
    return key;
}

PyObject *string_object(Cursor value, bool text) {
    const char *bytes = (const char *)value.at;
    const Py_ssize_t size = (Py_ssize_t)cursor_left(value);
    return text ? PyUnicode_DecodeUTF8(bytes, size, NULL) : PyBytes_FromStringAndSize(bytes, size);
}

static Slot *slot_of(Key key) {
    uint64_t hash = key.words[0] * 0x9E3779B97F4A7C15u;
    return &slots[(hash ^ hash >> 32 ^ key.words[1]) * 0xBF58476D1CE4E5B9u >> (64 - SLOT_BITS)];
}

static bool keys_equal(Key a, Key b) {
    return !((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1]));
}

/* Returns a borrowed reference, or NULL. It has no branch, as none could be predicted. */
ALWAYS_INLINE PyObject *kept_object(const Slot *slot, Key key) {
    return (PyObject *)(((uintptr_t)slot->objects[0] & -(uintptr_t)keys_equal(slot->keys[0], key)) |
                        ((uintptr_t)slot->objects[1] & -(uintptr_t)keys_equal(slot->keys[1], key)));
}

/* Returns a new reference to the object for a value that an earlier look-up did not find. */
static PyObject *keep_object(Slot *slot, Key key, Cursor value, bool text) {
    PyObject *object = kept_object(slot, key), *oldest = slot->objects[1];
    if (!object) {
        if (!(object = string_object(value, text))) return NULL;
        *slot = (Slot){{key, slot->keys[0]}, {object, slot->objects[0]}};
        Py_XDECREF(oldest);
    }
    return Py_NewRef(object);
}

/* The rows of a group that have a bit in `rows`, and where their objects go. */
typedef struct {
    PyObject **out;
    const Values *strings;
    size_t first;
    uint64_t rows;
} Group;

static Cursor value_at(const Group *group, size_t row) {
    return strings_at(group->strings, group->first + row, group->first + row + 1);
}

static bool fill_new(Group group) {
    const bool text = group.strings->type.element == ELEMENT_TEXT;
    while (group.rows) {
        size_t row = take_lowest_bit(&group.rows);
        if (!put_object(&group.out[row], string_object(value_at(&group, row), text))) return false;
    }
    return true;
}

/* Fills a group through the cache. Slots, then objects, are fetched ahead so that misses overlap. */
static bool fill_shared(Group group, bool *was_poor) {
    const bool text = group.strings->type.element == ELEMENT_TEXT;
    Key keys[GROUP];
    Slot *own_slots[GROUP];
    PyObject *kept[GROUP];
    uint64_t short_rows = 0, found = 0;
    for (uint64_t left = group.rows; left;) {
        size_t row = take_lowest_bit(&left);
        Cursor value = value_at(&group, row);
        if (cursor_left(value) >= KEY_BYTES || group.strings->data.end - value.at < KEY_BYTES)
            continue;
        keys[row] = key_of(value.at, cursor_left(value), text);
        own_slots[row] = slot_of(keys[row]);
        __builtin_prefetch(own_slots[row]);
        short_rows |= (uint64_t)1 << row;
    }
    for (uint64_t left = short_rows; left;) {
        size_t row = take_lowest_bit(&left);
        kept[row] = kept_object(own_slots[row], keys[row]);
        __builtin_prefetch(kept[row], 1);
        found |= (uint64_t)(kept[row] != NULL) << row;
    }
    /* These come first, as a new value may push one of them out. */
    for (uint64_t left = found; left;) {
        size_t row = take_lowest_bit(&left);
        if (!put_object(&group.out[row], Py_NewRef(kept[row]))) return false;
    }
    for (uint64_t left = short_rows & ~found; left;) {
        size_t row = take_lowest_bit(&left);
        PyObject *object = keep_object(own_slots[row], keys[row], value_at(&group, row), text);
        if (!put_object(&group.out[row], object)) return false;
    }
    *was_poor = __builtin_popcountll(found) * POOR_SHARE < __builtin_popcountll(short_rows);
    group.rows &= ~short_rows;
    return fill_new(group);
}

bool objects_fill(PyObject *array, const Values *strings, Bitmap valid) {
    const size_t count = strings->count, size = cursor_left(strings->data);
    Py_buffer out;
    if (!borrow_objects(array, count, &out)) return false;
    bool done = require(offsets_are_sound(strings->items, strings->type.width, count, size),
                        "sound offsets");
    size_t pause = 0, groups_without = cache_is_on ? 0 : SIZE_MAX;
    for (size_t first = 0; done && first < count; first += GROUP) {
        size_t rows = smaller(count - first, GROUP);
        const Group group = {(PyObject **)out.buf + first, strings, first,
                             bitmap_word(valid, first, rows) & low_bits(rows)};
        if (groups_without) {
            groups_without--;
            done = fill_new(group);
        } else {
            bool was_poor = false;
            done = fill_shared(group, &was_poor);
            groups_without = pause = was_poor ? smaller(4 * pause + 3, MOST_GROUPS_WITHOUT) : 0;
        }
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
