/* Conversions between element types. Each storage type converts to and from its compute type, and
 * the compute types to each other; engines/copy/convert.h chains these steps. */
#pragma once

#include "base/types.h"

/* Cast's attributes, which matter only on the way to a float8 type. Zero is the default. */
enum {
    CONVERT_NO_SATURATION = 1 << 0,
    CONVERT_ROUND_DOWN = 1 << 1,
    CONVERT_ROUND_NEAREST = 1 << 2,
};

typedef struct ConvertStep ConvertStep;

/* The buffers do not overlap, and need no alignment. */
typedef void Converter(void *to, const void *from, int64_t count, const ConvertStep *step);

struct ConvertStep {
    Converter *run;
    uint8_t to, from; /* types */
    uint8_t options;
};

typedef struct ConvertKernels {
    /* NULL if no single step leads from the one type to the other. */
    Converter *(*find)(DataType to, DataType from);
    /* The same, to float64 or float32, but an inexact result gets an odd last bit. Rounding that
     * to a narrower type gives what rounding the original number would. */
    Converter *(*find_odd)(DataType from);
} ConvertKernels;
