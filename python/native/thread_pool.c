/* The capsules behind onnxrun.ThreadPool. */
#include "binding.h"

static const char capsule_name[] = "onnxrun.thread_pool";

static void release_capsule(PyObject *capsule) {
    onnxrun_thread_pool_release(PyCapsule_GetPointer(capsule, capsule_name));
}

PyObject *thread_pool_to_python(PyObject *Py_UNUSED(module), PyObject *threads) {
    onnxrun_thread_pool_options options = {.size = sizeof options};
    if (!PyArg_Parse(threads, "i", &options.threads)) {
        return NULL;
    }
    onnxrun_thread_pool *pool = NULL;
    onnxrun_error error;
    if (onnxrun_thread_pool_create(&options, &pool, &error) != ONNXRUN_OK) {
        return raise_error(&error);
    }
    PyObject *capsule = PyCapsule_New(pool, capsule_name, release_capsule);
    if (!capsule) {
        onnxrun_thread_pool_release(pool);
        return NULL;
    }
    return Py_BuildValue("Ni", capsule, onnxrun_thread_pool_size(pool));
}

int threads_from_python(PyObject *object, onnxrun_session_options *options) {
    if (PyCapsule_IsValid(object, capsule_name)) {
        options->thread_pool = PyCapsule_GetPointer(object, capsule_name);
        return 1;
    }
    return PyArg_Parse(object, "i", &options->threads);
}
