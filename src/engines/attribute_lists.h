/* For operators whose attributes are their weights: lists that come in several types, under a name
 * for each, and that `pack` checks and compiles. */
#pragma once

#include "runtime/call.h"

/* The first of the attributes in `names`, as in "cats_strings cats_int64s", that has elements, as a
 * 1-D tensor. If there is none, that is an empty float32 tensor. */
Tensor attribute_list(const Node *node, const char *names);

/* For `pack`, before it reads a tensor attribute: aligns them, and refuses complex ones. */
Status packing_own_attributes(const Packing *packing);

Status packing_fail(const Packing *packing, const char *format, ...) PRINTF_LIKE(2);

/* The list as `count` float64 numbers in the model's memory. Another length fails. */
Status packing_read_numbers(const Packing *packing, const char *names, int64_t count,
                            const double **numbers);

/* Likewise for an attribute of kind ints, which is not copied. */
Status packing_read_ints(const Packing *packing, const char *name, int64_t count,
                         const int64_t **ints);

/* Zeroed memory in the model. After a failure, which goes to *status, it does nothing. */
void *packing_zeros(const Packing *packing, int64_t count, size_t item_size, Status *status);
