/* NIfTI-1 and NIfTI-2 scans in one file, plain or gzipped, through libnifti2. A build without that
 * library knows their names, and refuses them. */
#pragma once

#include "formats/array.h"

/* Where the voxels of a file lie in space. */
typedef struct Scan Scan;

/* Whether the path ends in .nii or .nii.gz, in any case; and whether in the second. */
bool nifti_is_named(const char *path);
bool nifti_is_compressed(const char *path);

/* Gives [1, channels, X, Y, Z], scaled as the header says. Axes of size 1 are left out or added as
 * far as the port's rank asks, and values come as its type if that is float32 and holds them. */
bool nifti_read(Scope *scope, const char *path, const onnxrun_port *port, Array *array);

typedef struct NiftiFile {
    const char *path;
    bool compressed;
    bool (*should_stop)(void); /* asked now and then; writing then fails */
} NiftiFile;

/* The tensor's last axes are the scan's, or scaled copies of them that cover the same space. */
bool nifti_write(Scope *scope, const NiftiFile *file, const onnxrun_value *tensor,
                 const Scan *scan);
