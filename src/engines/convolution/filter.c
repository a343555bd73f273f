/* Chooses the form in which a convolution's weights are kept, and packs them. */
#include <math.h>

#include "engines/convolution/algorithm.h"
#include "engines/gemm/integer_weights.h"

enum { FEWEST_BFLOAT16_CHANNELS = 16, FEWEST_BFLOAT16_TERMS = 24 };

const WindowAxis *filter_axis(const Filter *filter, int from_end) {
    static const WindowAxis unit = {1, 1, 1, 1, 1};
    const Window *window = &filter->parameters->window;
    return from_end <= window->rank ? &window->axes[window->rank - from_end] : &unit;
}

int filter_tapped_axis(const Filter *filter) {
    for (int from_end = 2; filter->taps > 1 && from_end <= 3; from_end++) {
        if (filter_axis(filter, from_end)->kernel == filter->taps) {
            return from_end;
        }
    }
    return 1;
}

/* ---- Forms that are a GEMM's B --------------------------------------------------------------- */

static void use_kernel(Filter *filter, const GemmKernel *kernel) {
    const GemmLayout layout = kernel->measure(&filter->source);
    filter->kernel = kernel;
    filter->group_bytes = layout.bytes;
    filter->scratch_bytes = layout.scratch_bytes;
}

/* On a retry, the filter has the format whose pack_b declined, and gets the next. */
static void describe_matrix(Filter *filter) {
    use_kernel(filter, gemm_choose(filter->kernels, &filter->source, filter->kernel));
}

static bool pack_as(const Filter *filter, void *packed, const Tensor *b, int column_axes) {
    TensorSource tensor = gemm_source(filter->kernels, b, column_axes);
    tensor.source.a_type = filter->source.a_type;
    tensor.source.type = filter->source.type;
    tensor.source.flags = filter->source.flags;
    return filter->kernel->pack_b(&tensor.source, packed);
}

static bool pack_matrix(const Filter *filter, void *packed, const Tensor *weights) {
    return pack_as(filter, packed, weights, 1);
}

static const int32_t *matrix_sums(const Filter *filter, const void *packed) {
    return filter->kernel->column_sums(packed, filter->taps * filter_k(filter), filter->outputs);
}

const WeightForm matrix_form = {describe_matrix, pack_matrix, matrix_sums};

void filter_describe_panels(Filter *filter, int64_t width) {
    filter->source.taps = filter->taps / width;
    filter->source.columns = width * filter->outputs;
    use_kernel(filter, filter->kernels->gemm->float32);
}

bool filter_pack_panels(const Filter *filter, void *packed, const Tensor *weights) {
    const int64_t *strides = weights->strides;
    const int64_t width = filter->taps / filter->source.taps;
    const Tensor b = {.type = weights->type,
                      .rank = 4,
                      .data = weights->data,
                      .shape = {filter->source.taps, filter->inputs, width, filter->outputs},
                      .strides = {width * strides[0], strides[1], strides[0], strides[2]}};
    return pack_as(filter, packed, &b, 2);
}

static void describe_panels(Filter *filter) { filter_describe_panels(filter, 1); }

const WeightForm panels_form = {describe_panels, pack_matrix, .extends = &matrix_form};

bool filter_is_finite(const Filter *filter, const void *packed, int64_t groups) {
    bool finite = true;
    for (int64_t index = 0; index < groups * filter->group_bytes / (int64_t)sizeof(float);
         index++) {
        finite &= isfinite(((const float *)packed)[index]);
    }
    return finite;
}

/* ---- Any form -------------------------------------------------------------------------------- */

/* Thin layers have float32 algorithms that are faster, but for a strided first layer. */
static bool gains_by_bfloat16(const Filter *filter) {
    const bool transposed = filter->parameters->transposed;
    const int64_t all = filter->groups * (transposed ? filter->inputs : filter->outputs);
    const int64_t each = transposed ? filter->outputs : filter->inputs;
    const bool is_first = !transposed && each > 1 && filter_axis(filter, 1)->stride > 1 &&
                          each * filter->taps >= FEWEST_BFLOAT16_TERMS;
    return all >= FEWEST_BFLOAT16_CHANNELS && (each >= FEWEST_BFLOAT16_CHANNELS || is_first) &&
           gemm_choose(filter->kernels, &filter->source, NULL)->type == ONNXRUN_BFLOAT16;
}

static Filter without_form(const Kernels *kernels, const ConvolutionParameters *parameters,
                           DataType type, unsigned flags, bool is_constant) {
    const int64_t taps = window_tap_count(&parameters->window);
    /* GEMM packs A by whole windows, which the outputs of a transposed one do not have. */
    flags &= parameters->transposed || !is_constant ? ~GEMM_MAY_PACK_A : ~0;
    const GemmSource source = {type_in(type, TYPES_FLOAT) ? type : ONNXRUN_UINT8,
                               type,
                               taps,
                               parameters->inputs,
                               parameters->outputs,
                               flags};
    Filter filter = {
        parameters,          kernels, source, is_constant, parameters->groups, parameters->inputs,
        parameters->outputs, taps};
    filter.width = filter_axis(&filter, 1)->kernel;
    if (flags & GEMM_MAY_ROUND_TO_BFLOAT16 && !gains_by_bfloat16(&filter)) {
        filter.source.flags &= ~GEMM_MAY_ROUND_TO_BFLOAT16;
    }
    filter.algorithms = algorithms_suiting(&filter);
    return filter;
}

static Filter with_preferred_form(Filter filter) {
    filter.form = algorithms_first(filter.algorithms)->form;
    filter.form->describe(&filter);
    filter.algorithms = algorithms_reading(filter.algorithms, &filter);
    return filter;
}

void filter_describe(Filter *filter, const Kernels *kernels,
                     const ConvolutionParameters *parameters, DataType type, unsigned flags) {
    *filter = with_preferred_form(without_form(kernels, parameters, type, flags, false));
}

bool filter_pack(const Filter *filter, char *packed, const Tensor *weights) {
    const bool transposed = filter->parameters->transposed;
    const int64_t fan_in = filter->parameters->inputs;
    const int64_t shape[] = {filter->taps, fan_in, filter->outputs};
    Tensor part = tensor_of(weights->type, 3, shape, NULL);
    part.strides[0] = 1;
    part.strides[1] = filter->taps * (transposed ? filter->outputs : 1);
    part.strides[2] = filter->taps * (transposed ? 1 : fan_in);
    bool suits = true;
    for (int64_t group = 0; filter->group_bytes && group < filter->groups; group++) {
        part.data = tensor_at(weights, group * tensor_count(&part));
        suits &= filter->form->pack(filter, packed + group * filter->group_bytes, &part);
    }
    return suits;
}

/* Tries one GEMM format after another, and one form after another, until the values suit. */
static Status pack_in_best_form(Packing *packing, Filter formless, const Tensor *weights,
                                Filter *filter) {
    char *packed = NULL;
    for (int64_t room = -1;;) {
        *filter = with_preferred_form(formless);
        if (saturating_multiply(filter->groups, filter->group_bytes) > room) {
            room = saturating_multiply(filter->groups, filter->group_bytes);
            packed = packing_allocate(packing, room, 1);
        }
        filter->packed = packed;
        if (!packed ||
            packing_remember(packing, packing->is_replay || filter_pack(filter, packed, weights))) {
            return packed ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
        }
        if (filter->form == &matrix_form) {
            formless.kernel = filter->kernel;
        } else {
            formless.algorithms &= ~algorithms_with_form(formless.algorithms, filter->form);
        }
    }
}

Status convolution_pack(Packing *packing, const ConvolutionParameters *parameters) {
    Tensor weights = *packing_constant(packing, INPUT_WEIGHTS);
    DataType type = weights.type;
    if (!type_in(type, TYPES_FLOAT)) {
        TRY(integer_weights_read(packing, INPUT_WEIGHT_ZERO_POINTS, 0, &weights, &type));
    }
    if (!type || tensor_count(&weights) == 0) {
        return ONNXRUN_OK;
    }
    ConvolutionParameters *kept = store_allocate(packing->store, 1, sizeof *kept);
    Filter *filter = store_allocate(packing->store, 1, sizeof *filter);
    if (!kept || !filter) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *kept = *parameters;
    packing->node->packed = filter;
    packing->node->packed_inputs = 1U << INPUT_WEIGHTS;
    return pack_in_best_form(packing,
                             without_form(packing->kernels, kept, type, gemm_flags(packing), true),
                             &weights, filter);
}
