/* A conversion between two real types, worked out once and then run many times. */
#pragma once

#include "kernels/copy/convert.h"
#include "kernels/kernels.h"

/* The longest chain goes from a storage type through its compute type, float64 and float32 to a
 * float of 16 bits or fewer. */
enum { MAX_CONVERT_STEPS = 4 };

typedef struct Conversion {
    int step_count; /* 0 if the bits stay as they are */
    int to_size, from_size;
    ConvertStep steps[MAX_CONVERT_STEPS];
} Conversion;

/* `options` are CONVERT_ flags. Each number is rounded once, however many steps it takes. */
Conversion conversion_plan(const Kernels *kernels, DataType to, DataType from, int options);

/* The buffers do not overlap, and need no alignment. */
void conversion_run(const Conversion *conversion, void *to, const void *from, int64_t count);
