/* Every limit on the files that the command reads. docs/limits.md explains them to users. */
#pragma once

enum {
    MAX_ARRAY_RANK = 64, /* NumPy's own */
    MAX_NPY_HEADER_BYTES = 1 << 16,
    MAX_NPZ_MEMBERS = 1 << 20,
    MAX_SUITE_BYTES = 4 << 20,
    /* libyaml takes quadratic time in both of these. */
    MAX_SUITE_DEPTH = 8,
    MAX_SUITE_ANCHORS = 256,
};
