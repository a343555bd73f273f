/* What reading and writing NIfTI share.
 *
 * Of the library, they use the headers, the geometry and the gzip layer. Its calls for whole files
 * would open a file of a similar name, fill a short one with zeros, and turn NaN into 0. */
#pragma once

#include "formats/nifti.h"

#ifdef ONNXRUN_WITH_NIFTI
#include <nifti2_io.h>

enum { SPACE_AXES = 3, EXTENDER_BYTES = 4 /* after the header: whether extensions follow */ };

struct Scan {
    const nifti_image *image; /* without data */
    int version;
    int rank;                  /* how many of the axes the array has */
    int64_t sizes[SPACE_AXES]; /* 1 beyond the file's own */
};

typedef union Header {
    nifti_1_header one;
    nifti_2_header two;
} Header;

static inline size_t header_size(int version) {
    return version == 2 ? sizeof(nifti_2_header) : sizeof(nifti_1_header);
}

/* The code of a type, or 0 if NIfTI lacks it. */
static inline int nifti_code_of(onnxrun_type type) {
    static const int codes[] = {
        [ONNXRUN_UINT8] = DT_UINT8,         [ONNXRUN_INT8] = DT_INT8,
        [ONNXRUN_UINT16] = DT_UINT16,       [ONNXRUN_INT16] = DT_INT16,
        [ONNXRUN_UINT32] = DT_UINT32,       [ONNXRUN_INT32] = DT_INT32,
        [ONNXRUN_UINT64] = DT_UINT64,       [ONNXRUN_INT64] = DT_INT64,
        [ONNXRUN_FLOAT32] = DT_FLOAT32,     [ONNXRUN_FLOAT64] = DT_FLOAT64,
        [ONNXRUN_COMPLEX64] = DT_COMPLEX64, [ONNXRUN_COMPLEX128] = DT_COMPLEX128};
    return (size_t)type < sizeof codes / sizeof *codes ? codes[type] : 0;
}
#else
static inline bool fail_without_nifti(Scope *scope) {
    return scope_fail(scope, "this onnxrun was built without libnifti2, which NIfTI files need");
}
#endif
