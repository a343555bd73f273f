/* The copy engine: moves and converts elements between any strides. */
#pragma once

#include "runtime/call.h"

/* Copies `from`, broadcast if need be, to `to`, which has the same type and does not overlap it.
 * `threads` may be NULL, as it must be inside a task. */
void copy_tensor(const Kernels *kernels, ThreadPool *threads, const Tensor *to, const Tensor *from);

/* For `run`: fills a temporary with an input that nest_spreads has chosen. */
Status spread_input(const Call *call, int index, Tensor *spread);

/* Sets every element of `to`, whatever its strides, to the one at `element`. */
void fill_tensor(const Kernels *kernels, ThreadPool *threads, const Tensor *to,
                 const void *element);

/* Converts `count` adjacent elements between any two TYPES_REAL, as Cast does, on the calling
 * thread. This is how an operator loads a block as its compute type, and stores the result. */
void convert_elements(const Kernels *kernels, void *to, DataType to_type, const void *from,
                      DataType from_type, int64_t count);

/* The elements of a dense tensor as `type`: its own data if it has that type, or else a temporary.
 * NULL, with the error set, if there is no memory. For `run` hooks that are not worth blocking. */
const void *call_read_as(const Call *call, const Tensor *tensor, DataType type);

/* The same for an output: compute into what `call_write_as` gives, then call `call_write_back`. */
void *call_write_as(const Call *call, const Tensor *tensor, DataType type);
void call_write_back(const Call *call, const Tensor *tensor, DataType type, const void *elements);

/* One element of a dense tensor of any real type. */
double call_number_at(const Call *call, const Tensor *tensor, int64_t offset);

/* Copies input 0 to output 0, whatever the strides of either. The planner changes layouts with it.
 */
extern const Operator copy_operator;
