/* The Python module: checks each call against its kernel's declaration (see kernel.h), and releases the GIL. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdbool.h>
#include <string.h>

#include "kernel.h"

enum { MAX_KERNELS = 128, MAX_ARGUMENTS = 48 };

typedef struct {
    const char *name, *formats; /* The struct-module codes that a buffer of this type may have; NULL for any. */
    Py_ssize_t size;
} Element;

static const Element ELEMENTS[] = {
    {"float ", "f", 4},    {"double ", "d", 8},   {"int64_t ", "lq", 8}, {"uint64_t ", "LQ", 8}, {"int32_t ", "i", 4},
    {"uint32_t ", "I", 4}, {"int16_t ", "h", 2},  {"uint16_t ", "He", 2}, {"uint8_t ", "B?", 1}, {"", NULL, 0},
};

typedef struct {
    enum { INTEGER, REAL, INPUT, OUTPUT } kind;
    const Element *element;
} Argument;

typedef struct {
    PyMethodDef method;
    int64_t (*call)(const void *words);
    Argument arguments[MAX_ARGUMENTS];
    int count;
    bool keeps_gil;
} Kernel;

typedef union { int64_t integer; double real; void *pointer; } Word;

static Kernel kernels[MAX_KERNELS];
static int num_kernels;

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static Argument parse_argument(const char *text, const char *end) {
    text += strspn(text, " ");
    if (!memchr(text, '*', end - text)) return (Argument){starts_with(text, "double ") ? REAL : INTEGER, NULL};
    bool constant = starts_with(text, "const ");
    const Element *element = ELEMENTS;
    while (!starts_with(text + (constant ? strlen("const ") : 0), element->name)) element++;
    return (Argument){constant ? INPUT : OUTPUT, element};
}

static bool holds(const Py_buffer *view, const Element *element) {
    if (!element->formats) return true;
    const char *format = view->format + strspn(view->format, "@=<");
    return view->itemsize == element->size && strchr(element->formats, *format);
}

static PyObject *call_kernel(PyObject *index, PyObject *const *values, Py_ssize_t count) {
    const Kernel *kernel = &kernels[PyLong_AsLong(index)];
    if (count != kernel->count)
        return PyErr_Format(PyExc_TypeError, "%s takes (%s)", kernel->method.ml_name, kernel->method.ml_doc);
    Word words[MAX_ARGUMENTS];
    Py_buffer views[MAX_ARGUMENTS];
    int held = 0;
    for (int i = 0; i < count && !PyErr_Occurred(); i++) {
        Argument argument = kernel->arguments[i];
        int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (argument.kind == OUTPUT ? PyBUF_WRITABLE : 0);
        if (argument.kind == INTEGER) words[i].integer = PyLong_AsLongLong(values[i]);
        else if (argument.kind == REAL) words[i].real = PyFloat_AsDouble(values[i]);
        else if (values[i] == Py_None) words[i].pointer = NULL;
        else if (PyObject_GetBuffer(values[i], &views[held], flags) == 0) {
            words[i].pointer = views[held].buf;
            if (!holds(&views[held++], argument.element))
                PyErr_Format(PyExc_TypeError, "argument %d of %s must hold %s", i, kernel->method.ml_name,
                             argument.element->name);
        }
    }
    PyObject *result = NULL;
    if (!PyErr_Occurred()) {
        PyThreadState *thread = kernel->keeps_gil ? NULL : PyEval_SaveThread();
        int64_t status = kernel->call(words);
        if (thread) PyEval_RestoreThread(thread);
        result = status == KERNEL_NO_MEMORY ? PyErr_NoMemory() : PyLong_FromLongLong(status);
    }
    while (held) PyBuffer_Release(&views[--held]);
    return result;
}

void register_kernel(const char *name, const char *arguments, int64_t (*call)(const void *words)) {
    if (num_kernels == MAX_KERNELS) Py_FatalError("raise MAX_KERNELS");
    Kernel *kernel = &kernels[num_kernels++];
    kernel->method = (PyMethodDef){name, (PyCFunction)(void (*)(void))call_kernel, METH_FASTCALL, arguments};
    kernel->call = call, kernel->keeps_gil = starts_with(name, "plan_");
    for (const char *end; (end = strchr(arguments, ';')); arguments = end + 1) {
        if (kernel->count == MAX_ARGUMENTS) Py_FatalError("raise MAX_ARGUMENTS");
        kernel->arguments[kernel->count++] = parse_argument(arguments, end);
    }
}

/* The builds that this processor can run, widest first. The flags are those of setup.py. */
static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    if (HAS("avx2") && HAS("fma") && HAS("bmi2")) {
        bool avx512 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
        return PyUnicode_FromString(avx512 ? "avx512 avx2 baseline" : "avx2 baseline");
    }
#endif
    return PyUnicode_FromString("baseline");
}

#define QUOTED_(name) #name
#define QUOTED(name) QUOTED_(name)
#define INIT_(name) PyInit_##name
#define INIT(name) INIT_(name)

static PyMethodDef methods[] = {{"instruction_sets", instruction_sets, METH_NOARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, QUOTED(MODULE), NULL, -1, methods};

PyMODINIT_FUNC INIT(MODULE)(void) {
    PyObject *module = PyModule_Create(&definition);
    for (int i = 0; module && i < num_kernels; i++) {
        PyObject *index = PyLong_FromLong(i);
        PyObject *function = index ? PyCFunction_New(&kernels[i].method, index) : NULL;
        if (PyModule_AddObjectRef(module, kernels[i].method.ml_name, function) < 0) Py_CLEAR(module);
        Py_XDECREF(index);
        Py_XDECREF(function);
    }
    return module;
}
