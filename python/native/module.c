/* The extension module onnxrun._native: what it imports, and what it exports. */
#include "binding.h"

Globals globals;

PyObject *decode_text(const char *bytes, size_t length) {
    return PyUnicode_DecodeUTF8(length ? bytes : "", (Py_ssize_t)length, "surrogateescape");
}

PyObject *raise_error(const onnxrun_error *error) {
    PyObject *message = PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message),
                                             "backslashreplace");
    if (message) {
        PyErr_SetObject(PyTuple_GetItem(globals.exceptions, error->status), message);
        Py_DECREF(message);
    }
    return NULL;
}

PyObject *build_list(size_t count, PyObject *(*item)(const void *context, size_t index),
                     const void *context) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; list && index < count; index++) {
        PyObject *element = item(context, index);
        if (element) {
            PyList_SetItem(list, (Py_ssize_t)index, element);
        } else {
            Py_CLEAR(list);
        }
    }
    return list;
}

static bool import_name(const char *module_name, const char *name, PyObject **result) {
    PyObject *module = PyImport_ImportModule(module_name);
    *result = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *result != NULL;
}

static bool find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    globals.main_thread = ident ? PyLong_AsUnsignedLong(ident) : 0;
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return !PyErr_Occurred();
}

static bool import_globals(void) {
    globals.dtype_name = PyUnicode_InternFromString("dtype");
    globals.kept_type = PyType_FromSpec(&kept_spec);
    return globals.dtype_name && globals.kept_type && find_main_thread() &&
           import_name("numpy", "ndarray", &globals.ndarray) &&
           import_name("onnxrun._errors", "BY_STATUS", &globals.exceptions) &&
           import_name("onnxrun._values", "DTYPES", &globals.dtypes) &&
           import_name("onnxrun._values", "TYPE_NUMBERS", &globals.type_numbers) &&
           import_name("onnxrun._device", "DeviceArray", &globals.device_array) &&
           import_name("onnxrun._values", "encode", &globals.encode) &&
           import_name("onnxrun._values", "make_map", &globals.make_map);
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef functions[] = {{"export_dlpack", dlpack_export, METH_VARARGS},
                                      {"create_thread_pool", thread_pool_to_python, METH_O},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "onnxrun._native",
                                     .m_size = -1, .m_methods = functions};
    PyObject *session_type = import_globals() ? PyType_FromSpec(&session_spec) : NULL;
    PyObject *module = session_type ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "Session", session_type) < 0 ||
                   PyModule_AddStringConstant(module, "version", onnxrun_version()) < 0)) {
        Py_CLEAR(module);
    }
    Py_XDECREF(session_type);
    return module;
}
