/* NumPy's .npy format: a magic string, a header that is a Python dictionary, and the data. */
#pragma once

#include "base/limits.h"
#include "formats/array.h"
#include "formats/stream.h"

#define NPY_MAGIC "\x93NUMPY"

/* Reads one array, in row-major order and the machine's byte order. Anything after it is left. */
bool npy_read(Scope *scope, Stream *stream, Array *array);

/* A file in two pieces, so that numbers need not be copied. */
typedef struct NpyFile {
    onnxrun_string header, data;
} NpyFile;

bool npy_encode(Scope *scope, const onnxrun_value *tensor, NpyFile *file);

typedef struct NpyHeader {
    char descriptor[32]; /* as in "<f4" */
    bool fortran_order;
    int rank;
    int64_t shape[MAX_ARRAY_RANK];
} NpyHeader;

bool npy_parse_header(Scope *scope, const char *text, NpyHeader *header);
