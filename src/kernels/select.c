/* Picks a table of kernels at run time. Unlike its neighbours, this file is compiled once. */
#include <string.h>

#include "base/machine.h"
#include "kernels/kernels.h"

extern const Kernels kernels_generic, kernels_avx2, kernels_avx512, kernels_neon;

const Kernels *kernels_at(int index) {
#if defined(__x86_64__)
    if (machine_has(CPU_AVX512) && index-- == 0) {
        return &kernels_avx512;
    }
    if (machine_has(CPU_AVX2) && index-- == 0) {
        return &kernels_avx2;
    }
#elif defined(__aarch64__)
    if (index-- == 0) {
        return &kernels_neon;
    }
#endif
    return index == 0 ? &kernels_generic : NULL;
}

Status kernels_select(const char *name, const Kernels **kernels, Error *error) {
    for (int index = 0; (*kernels = kernels_at(index)); index++) {
        if (!name || strcmp(name, (*kernels)->name) == 0) {
            return ONNXRUN_OK;
        }
    }
    error_set(error, ONNXRUN_UNSUPPORTED, "this machine has no instruction set '%.50s'; it has",
              name);
    for (int index = 0; kernels_at(index); index++) {
        error_append(error, "%s %s", index ? "," : "", kernels_at(index)->name);
    }
    return ONNXRUN_UNSUPPORTED;
}
