/* Strings and bytes as Python objects. */
#ifndef TFSHARD_PY_OBJECTS_H
#define TFSHARD_PY_OBJECTS_H

#include "py_views.h"

#include "values.h"

/* Returns a new str, or bytes. */
PyObject *string_object(Cursor value, bool text);

/* Puts an object in place of a None, and takes over its reference. It is NULL after an error. */
ALWAYS_INLINE bool put_object(PyObject **place, PyObject *object) {
    if (!object) return false;
    if (UNLIKELY(*place != Py_None)) {
        Py_DECREF(object);
        return require(false, "an output that holds only None");
    }
    *place = object;
    Py_DECREF(Py_None);
    return true;
}

/* Puts an object in place of each None in `array`, a NumPy array of as many objects as there are
 * `strings`, where `valid` has its bit. Returns false with an exception set. */
bool objects_fill(PyObject *array, const Values *strings, Bitmap valid);

#endif
