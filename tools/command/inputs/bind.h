/* Matches FILE, NAME=FILE and FILE.npz on the command line with the names of a model's values. */
#pragma once

#include "command/options.h"
#include "formats/array.h"

typedef struct Binding {
    const onnxrun_port *port;
    const char *path; /* NULL while no file has been bound */
    Array array;
} Binding;

typedef struct Bindings {
    const char *noun; /* for messages: "input" */
    Binding *items;
    size_t count;
    size_t positional_count; /* files without a name go to the first ones that are free */
} Bindings;

/* Reads each file into its binding. The ports' names differ. */
bool bind_files(Scope *scope, const Words *arguments, Bindings *bindings);

/* Reads a .npy or NIfTI file, or the kind of serialised ONNX value that suits the port. */
bool read_array_file(Scope *scope, const char *path, const onnxrun_port *port, Array *array);
