#include "py_memory.h"

#include <stdlib.h>

typedef struct {
    PyObject_HEAD
    uint8_t *data;
    size_t size;
} Memory;

static PyTypeObject *memory_type;

static int lend(PyObject *self, Py_buffer *view, int flags) {
    Memory *memory = (Memory *)self;
    return PyBuffer_FillInfo(view, self, memory->data, (Py_ssize_t)memory->size, 0, flags);
}

static void destroy(PyObject *self) {
    free(((Memory *)self)->data);
    PyObject_Free(self);
    Py_DECREF((PyObject *)memory_type);
}

bool memory_init(void) {
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, __extension__(void *) lend},
        {Py_tp_dealloc, __extension__(void *) destroy},
        {0},
    };
    static PyType_Spec spec = {"tfshard.codec._core.Memory", sizeof(Memory), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    memory_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return memory_type != NULL;
}

PyObject *memory_from(Buffer *buffer) {
    if (!buffer->data) return Py_NewRef(Py_None);
    Memory *memory = PyObject_New(Memory, memory_type);
    if (!memory) return NULL;
    memory->data = buffer->data;
    memory->size = buffer->size;
    *buffer = (Buffer){0};
    return (PyObject *)memory;
}

static PyObject *allocate_and_free(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "n", &size) || !require(size >= 0, "a size")) return NULL;
    void *volatile memory = malloc((size_t)size); /* or the compiler would drop both calls */
    free(memory);
    return Py_NewRef(Py_None);
}

PyMethodDef memory_methods[] = {
    {"allocate_and_free", allocate_and_free, METH_VARARGS, NULL},
    {0},
};
