/* For operators whose input is a batch of square matrices. */
#pragma once

#include "runtime/call.h"

static inline int64_t order_of(const Call *call) {
    return call->inputs[0]->shape[call->inputs[0]->rank - 1];
}

static inline Status expect_square_matrices(const Call *call) {
    const Tensor *x = call->inputs[0];
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    return x->shape[x->rank - 2] == order_of(call)
               ? ONNXRUN_OK
               : call_fail(call, "the matrices of shape %s are not square", shape_text(x).text);
}
