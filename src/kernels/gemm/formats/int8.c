/* Products of bytes, for processors that have a dot product of them. B is always int8. */
#include "kernels/integer/integer.h"
#include "kernels/isa/integer_products.h"

#ifdef QUAD_FEATURE

/* Narrowing B to either type of byte leaves the same bits. */
#define ELEMENT_TYPE QUAD_INPUT_TYPE
typedef uint8_t Element;

#define sums_step quads_multiply_add
#include "kernels/gemm/formats/integer_panels.h"

static bool accepts(const GemmSource *source) {
    return type_in(source->a_type, TYPES_BYTE) && source->type == ONNXRUN_INT8 &&
           machine_has(QUAD_FEATURE);
}

const GemmKernel KERNEL_NAME(gemm_int8) = {"int8 GEMM", INTEGER_KERNEL, .accepts = accepts};
const ByChannelKernel KERNEL_NAME(by_channel_int8) = BY_CHANNEL_KERNEL;

#else

const GemmKernel KERNEL_NAME(gemm_int8) = {0};
const ByChannelKernel KERNEL_NAME(by_channel_int8) = {0};

#endif
