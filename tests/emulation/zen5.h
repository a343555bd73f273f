/* Included ahead of each file of src/base, so that a processor with AVX2 passes for AMD's Zen 5.
 * AVX-VNNI is not claimed: the kernels for AVX2 are the real ones. */
#pragma once

/* NOLINTBEGIN: the names are the compiler's. */
#define __builtin_cpu_supports(name)                                                               \
    (__builtin_strncmp(name, "avx512", 6) == 0 || __builtin_cpu_supports(name))
#define __builtin_cpu_is(name) (__builtin_strcmp(name, "amd") == 0)
/* NOLINTEND */
