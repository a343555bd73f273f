/* The settings of a run in windows, and its calls to a progress function. */
#include "binding.h"

static void report_progress(void *context, int64_t done, int64_t total) {
    Windows *windows = context;
    PyEval_RestoreThread(*windows->thread);
    if (!PyErr_Occurred()) {
        Py_XDECREF(
            PyObject_CallFunction(windows->progress, "LL", (long long)done, (long long)total));
    }
    if (PyErr_Occurred()) {
        onnxrun_session_cancel(windows->session);
    }
    *windows->thread = PyEval_SaveThread();
}

bool windows_from_python(PyObject *settings, Windows *windows) {
    onnxrun_window_options *options = &windows->options;
    long long shape[3];
    int argmax = 0;
    *options = (onnxrun_window_options){sizeof *options, .context = windows};
    if (!PyArg_Parse(settings, "(i(LLL)dpO)", &options->rank, &shape[0], &shape[1], &shape[2],
                     &options->overlap, &argmax, &windows->progress)) {
        return false;
    }
    for (size_t axis = 0; axis < sizeof shape / sizeof *shape; axis++) {
        options->shape[axis] = shape[axis];
    }
    options->argmax = argmax;
    options->progress = windows->progress == Py_None ? NULL : report_progress;
    return true;
}
