/* Moves elements of 1, 2, 4, 8 or 16 bytes without looking at them. */
#pragma once

#include <stddef.h>

#include "kernels/copy/plane.h"

typedef struct CopyKernels {
    /* Any strides, of which those of `from` may broadcast. Nothing needs alignment. */
    void (*plane)(const MapPlane *to, const MapPlane *from, int64_t rows, int64_t columns,
                  int64_t size);
    /* Like memcpy, with non-temporal stores. Call `end_streaming` before another thread reads. */
    void (*stream)(void *to, const void *from, int64_t bytes);
    void (*end_streaming)(void);
} CopyKernels;
