/* Arrays as files hold them, and what the command needs to know about values. */
#pragma once

#include "formats/scope.h"

typedef struct Array {
    onnxrun_value value; /* a scope owns its shape and data */
    /* NumPy saves the types of ml_dtypes as bare bytes. They are read as uint8 or uint16. */
    bool opaque;
    const struct Scan *scan; /* the geometry of a NIfTI file; NULL for others */
} Array;

/* What NumPy's letter for the type would be: f, i, u, b, c, U, or 0 for an undefined type. */
char element_kind(onnxrun_type type);

/* Whether NumPy has the type without ml_dtypes. */
bool element_is_numpy(onnxrun_type type);

/* The number of elements, or of items. */
size_t element_count(const onnxrun_value *value);

/* "[2, 3]". A negative dimension shows its name, if there is one, or "?". */
const char *describe_shape(Scope *scope, int rank, const int64_t *shape, const char *const *names);

/* "float32 [2, 3]", "sequence of 2", "none". */
const char *describe_value(Scope *scope, const onnxrun_value *value);
const char *describe_port(Scope *scope, const onnxrun_port *port);

/* Gives an opaque array that type, if its elements can be of it. */
void array_assume_type(Array *array, onnxrun_type type);

/* Rearranges column-major data into row-major data. */
bool array_from_fortran_order(Scope *scope, onnxrun_value *value);
