/* The extension module. Its functions are documented in _core.pyi. */
#include "py_memory.h"

#include "cpu.h"
#include "crc32c.h"
#include "varints.h"

extern PyMethodDef csv_methods[];
extern PyMethodDef decimal_methods[];
extern PyMethodDef decode_methods[];
extern PyMethodDef digests_methods[];
extern PyMethodDef encode_methods[];
extern PyMethodDef files_methods[];
extern PyMethodDef frame_methods[];
extern PyMethodDef mapped_methods[];
extern PyMethodDef memory_methods[];
extern PyMethodDef objects_methods[];
extern PyMethodDef observe_methods[];
extern PyMethodDef parquet_methods[];
extern PyMethodDef quotes_methods[];
extern PyMethodDef ranges_methods[];
extern PyMethodDef rows_methods[];
extern PyMethodDef summary_methods[];
extern PyMethodDef tar_methods[];

static PyMethodDef *const method_tables[] = {
    csv_methods, decimal_methods, decode_methods, digests_methods, encode_methods, files_methods,
    frame_methods, mapped_methods, memory_methods, objects_methods, observe_methods,
    parquet_methods, quotes_methods, ranges_methods, rows_methods, summary_methods, tar_methods,
};

static PyObject *limit_cpu_level(PyObject *Py_UNUSED(module), PyObject *args) {
    int limit;
    if (!PyArg_ParseTuple(args, "i", &limit) || !require(limit >= 0, "a level")) return NULL;
    CpuLevel best = cpu_best_level();
    cpu_level = limit < (int)best ? (CpuLevel)limit : best;
    return PyLong_FromLong(cpu_level);
}

static PyMethodDef methods[] = {
    {"limit_cpu_level", limit_cpu_level, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tfshard.codec._core",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__core(void) {
    cpu_level = cpu_best_level();
    crc32c_init();
#ifdef TARGET_AVX2
    varints_init_avx2();
#endif
    if (!memory_init()) return NULL;
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof method_tables / sizeof *method_tables; i++)
        if (PyModule_AddFunctions(module, method_tables[i]) < 0) Py_CLEAR(module);
    return module;
}
