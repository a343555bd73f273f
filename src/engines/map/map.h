/* The map engine: evaluates an expression over broadcast tensors, a cache-sized block at a time. */
#pragma once

#include "engines/map/expression.h"
#include "kernels/copy/plane.h"
#include "runtime/call.h"

/* Runs call->expression on its inputs, whatever their strides. Operators with `express` become it.
 */
extern const Operator map_operator;

/* The kernel of one function whose operands and result are all stored as `type`, or NULL. */
MapKernel *map_find_kernel(const Kernels *kernels, DataType type, MapFunction function);

/* For other engines, which apply a fused chain to a block of theirs while it is in cache. */
typedef struct MapProgram MapProgram;

/* For `prepare`. The program lives as long as the call. */
Status map_compile(const Call *call, const Expression *expression, const MapProgram **program);

/* Computes rows x columns results, of any size, on the calling thread and without scratch. The
 * output may be the very same plane as an input. */
void map_run_planes(const MapProgram *program, MapPlane output, const MapPlane *inputs,
                    int64_t rows, int64_t columns);

/* For operators that apply a formula of their own to whole tensors, from `run`. The inputs
 * broadcast to the output, which may be one of them; all may have any strides. It is threaded. */
Status map_tensors(const Call *call, const Expression *expression, const Tensor *output,
                   const Tensor *const *inputs);
