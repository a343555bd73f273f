/* NumPy's .npz format: a zip archive of .npy files. */
#pragma once

#include "formats/npy.h"

typedef struct Npz {
    struct zip *zip; /* a scope closes it */
    size_t count;
    const char **names; /* without ".npy" */
} Npz;

bool npz_open(Scope *scope, const char *path, Npz *npz);

/* The bytes must outlive the scope. */
bool npz_open_bytes(Scope *scope, const void *bytes, size_t size, Npz *npz);

bool npz_read(Scope *scope, const Npz *npz, size_t index, Array *array);

typedef struct NamedTensor {
    const char *name;
    const onnxrun_value *tensor;
} NamedTensor;

/* Fills the empty file at `path`. There is at least one tensor, and the names differ. */
bool npz_write(Scope *scope, const char *path, const NamedTensor *tensors, size_t count);
