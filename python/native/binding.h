/* What the files of the extension share. It reaches NumPy through the buffer protocol and ordinary
 * calls, so it needs no NumPy headers and works with every NumPy version. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "onnxrun.h"

/* Looked up once, when the module is imported. */
typedef struct Globals {
    PyObject *ndarray;
    PyObject *dtypes;            /* a tuple, by onnxrun_type */
    PyObject *type_numbers;      /* a dict from the dtypes of numbers to their onnxrun_type */
    PyObject *exceptions;        /* a tuple, by onnxrun_status */
    PyObject *dtype_name;        /* the string "dtype" */
    PyObject *encode, *make_map; /* from onnxrun._values */
    PyObject *device_array;      /* the class */
    PyObject *kept_type;
    unsigned long main_thread;
} Globals;

extern Globals globals;
extern PyType_Spec kept_spec, session_spec;

/* Raises the exception that stands for the error, and returns NULL. */
PyObject *raise_error(const onnxrun_error *error);

/* Text from a model need not be valid UTF-8; stray bytes survive as surrogates. */
PyObject *decode_text(const char *bytes, size_t length);

/* Collects `count` results of `item` in a list, or gives NULL if one of them is. */
PyObject *build_list(size_t count, PyObject *(*item)(const void *context, size_t index),
                     const void *context);

/* The objects and memory that a run borrows, as a list that starts as NULL. */
typedef struct Loan Loan;

/* Zeroed memory that lasts until the loans are returned, or NULL with an exception. */
void *loans_allocate(Loan **loans, size_t count, size_t item_size);
void loans_return(Loan *loans);

/* Describes `object`, which feeds `port`, without a copy if its layout allows. */
bool value_from_python(PyObject *object, const onnxrun_port *port, Loan **loans,
                       onnxrun_value *value);

/* An output of the session's last run, or an item of that output. */
typedef struct Result {
    onnxrun_session *session;
    size_t index;
    const onnxrun_value *value;
    int gpu; /* the model's */
} Result;

/* Arrays of numbers keep the library's memory instead of copying it. */
PyObject *value_to_python(Result result);

/* Describes the array on a GPU that feeds the input `name`. The capsule must outlive the run. */
bool dlpack_borrow(PyObject *capsule, const char *name, onnxrun_value *value);

/* The module's function export_dlpack. */
PyObject *dlpack_export(PyObject *module, PyObject *arguments);

/* The module's function create_thread_pool. */
PyObject *thread_pool_to_python(PyObject *module, PyObject *threads);

/* Sets the options' threads from a number, or borrows a pool from its capsule. 0 on failure. */
int threads_from_python(PyObject *object, onnxrun_session_options *options);

typedef struct Windows {
    onnxrun_window_options options;
    PyObject *progress; /* or None */
    /* For the caller to set: the session that runs, and where its thread has put the GIL away. */
    onnxrun_session *session;
    PyThreadState **thread;
} Windows;

/* Borrows from the tuple that _native.pyi describes. */
bool windows_from_python(PyObject *settings, Windows *windows);
