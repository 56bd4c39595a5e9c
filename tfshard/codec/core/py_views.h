/* What the binding files share: borrowed Python buffers. */
#ifndef TFSHARD_PY_VIEWS_H
#define TFSHARD_PY_VIEWS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "frame.h"

/* The buffers that one call has borrowed. Start with {0}, and end with views_release. */
typedef struct View *Views;

/* Borrows a contiguous buffer of `item`-byte items, and counts them.
 *
 * Returns NULL with an exception set, also when one was set before: so a function can borrow all
 * its buffers and then check the last. */
const void *views_read(Views *views, PyObject *object, size_t item, size_t *count);
void *views_write(Views *views, PyObject *object, size_t item, size_t *count);

/* Borrows a Block's data and offsets. */
bool views_block(Views *views, PyObject *data, PyObject *offsets, Block *block);

/* Borrows a NumPy array of `count` objects, to write to. If it succeeds, the caller releases it. */
bool borrow_objects(PyObject *array, size_t count, Py_buffer *view);

/* Gives the buffers back, and returns `result`. */
PyObject *views_release(Views *views, PyObject *result);

/* Raises ValueError, for arguments that do not fit each other. Returns `holds`. */
bool require(bool holds, const char *what);

#endif
