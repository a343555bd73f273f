/* Reshaping without a copy, for other operators too. */
#pragma once

#include "runtime/call.h"

/* Sets the strides with which `output`, of the same element count, reads the elements of `input` in
 * row-major order. False if there are none. */
bool reshape_strides(Tensor *output, const Tensor *input);

/* The `view` hook that does this for input 0. */
bool view_reshaped(const Call *call, int output, int64_t *offset);
