/* What the parts of the map engine share: an expression compiled into steps over registers. */
#pragma once

#include "engines/copy/convert.h"
#include "engines/map/map.h"
#include "kernels/copy/copy.h"

/* A register holds one term for a block of elements. Together they fit the first-level cache. */
enum { REGISTER_FILE_BYTES = 32768 };

typedef struct MapStep {
    MapFunction function;
    uint8_t size; /* of an element of the result */
    uint8_t input, operand_count;
    uint8_t operands[MAX_TERM_OPERANDS]; /* earlier steps */
    int register_offset;
    union {
        MapKernel *kernel;
        uint64_t constant; /* its bits, in its own type */
        Conversion conversion;
    };
} MapStep;

/* The last step gives the result. */
struct MapProgram {
    const CopyKernels *copy;
    int step_count;
    int input_count; /* one more than the highest that is read */
    int block;       /* the elements in a register */
    int cost;        /* of an element, in multiples of a copy */
    bool one_kernel; /* all other steps are inputs and constants */
    MapStep *steps;
};

/* Rewrites an expression into a cheaper one that gives the same bits. The result may apply
 * functions to storage types, where `kernels` has them. */
void map_simplify(const Kernels *kernels, const Expression *source, Expression *result);

/* `steps` has room for each term of the simplified expression. */
Status map_assemble(const Call *call, const Expression *simplified, MapStep *steps,
                    MapProgram *program);

/* As map_run_planes. With `streams`, the output may bypass the cache. */
void map_evaluate(const MapProgram *program, const MapPlane *output, const MapPlane *inputs,
                  int64_t rows, int64_t columns, bool streams);

/* The kernel with built-in casts, or NULL. */
MapKernel *map_find_mixed(const Kernels *kernels, MapFunction function, DataType first,
                          DataType result);
