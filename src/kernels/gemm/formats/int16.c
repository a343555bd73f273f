/* Products of bytes that are widened to int16, which holds any byte less any zero point. */
#include "kernels/isa/integer_products.h"

#define ELEMENT_TYPE ONNXRUN_INT16
typedef int16_t Element;

#define sums_step pairs_multiply_add
#include "kernels/gemm/formats/integer_panels.h"

static bool accepts(const GemmSource *source) { return type_in(source->a_type, TYPES_BYTE); }

const GemmKernel KERNEL_NAME(gemm_int16) = {"int16 GEMM", INTEGER_KERNEL, .accepts = accepts};
const ByChannelKernel KERNEL_NAME(by_channel_int16) = BY_CHANNEL_KERNEL;
