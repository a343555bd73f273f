/* From parameters to a convolution that is ready to run: its window, its layouts and its schedule.
 */
#include "engines/convolution/algorithm.h"
#include "engines/gemm/integer_weights.h"

/* Staging interleaves this many separate channels itself; more get a transposition first. */
enum { MAX_INTERLEAVED_CHANNELS = 4 };

static void set_axes(Convolution *convolution, int64_t batch) {
    const Window *window = &convolution->parameters.window;
    convolution->rank = (int)maximum(window->rank + 1, 3);
    convolution->batch_axis = convolution->rank - window->rank - 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        int spatial = axis - convolution->batch_axis - 1;
        int64_t size = axis == convolution->batch_axis ? batch : 1;
        convolution->axes[axis] =
            spatial >= 0 ? window->axes[spatial] : (WindowAxis){size, size, 1, 1, 1};
        convolution->repeats[axis] = 1;
    }
}

Status convolution_start(Call *call, const ConvolutionParameters *parameters) {
    const Runtime *runtime = call->runtime;
    Convolution *convolution = call->state = call_allocate(call, 1, sizeof *convolution);
    if (!convolution) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    convolution->parameters = *parameters;
    set_axes(convolution, call->inputs[INPUT_X]->shape[0]);
    if (call->node->packed) {
        convolution->filter = *(const Filter *)call->node->packed;
        return ONNXRUN_OK;
    }
    DataType type = call->inputs[INPUT_WEIGHTS]->type;
    if (!type_in(type, TYPES_FLOAT)) {
        type = integer_weights_type(type, call->inputs[INPUT_WEIGHT_ZERO_POINTS] != NULL);
    }
    const Packing options = {.precision = runtime->precision, .optimize = runtime->optimize};
    filter_describe(&convolution->filter, runtime->kernels, &convolution->parameters, type,
                    gemm_flags(&options));
    return ONNXRUN_OK;
}

const ConvolutionParameters *convolution_parameters(const Call *call) {
    const Convolution *convolution = call->op->run == convolution_run ? call->state : NULL;
    return convolution ? &convolution->parameters : NULL;
}

DataType convolution_operand_type(const Call *call) {
    return ((const Convolution *)call->state)->filter.kernel->type;
}

void convolution_layouts(Call *call, Layout *wanted) {
    const Convolution *convolution = call->state;
    const Tensor *x = call->inputs[INPUT_X];
    const bool interleaves = (x->type == ONNXRUN_FLOAT32 || type_in(x->type, TYPES_BYTE)) &&
                             x->shape[1] <= MAX_INTERLEAVED_CHANNELS &&
                             !has_fused(convolution, FUSE_NORM);
    const bool adjacent = x->strides[1] == 1 || x->shape[1] == 1;
    wanted[INPUT_X] = adjacent || interleaves ? LAYOUT_ANY : LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[OUTPUT_Y], LAYOUT_CHANNELS_LAST);
    if (has_fused(convolution, FUSE_LINE_MEANS)) {
        tensor_set_layout(call->outputs[OUTPUT_LINE_MEANS], LAYOUT_CHANNELS_LAST);
    }
    epilogue_layouts(call, 1, wanted);
}

static void start_schedule(const Call *call, Convolution *convolution) {
    Schedule *schedule = &convolution->schedule;
    int64_t rows = 1;
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        int spatial = axis - convolution->batch_axis;
        int own = spatial > 0 ? spatial + 1 : 0;
        schedule->input_strides[axis] = call->inputs[INPUT_X]->strides[own];
        schedule->output_strides[axis] = call->outputs[OUTPUT_Y]->strides[own];
        schedule->row_strides[axis] = rows;
        schedule->spans[axis] = convolution->axes[axis].output;
        rows *= convolution->axes[axis].output;
    }
    schedule->threads = schedule->band ? 1 : thread_pool_size(call->runtime->threads);
    schedule->band_axis = convolution->batch_axis + 1;
    schedule->band_unit = 1;
    if (schedule->band) {
        schedule->spans[convolution->batch_axis] = 1;
        schedule->spans[schedule->band_axis] = schedule->band;
    }
}

/* Results that wait for the driver's epilogue have to stay in cache until then. */
static void plan_blocks(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    Schedule *schedule = &convolution->schedule;
    int64_t column_bytes = type_size(filter->kernel->c_type);
    for (int axis = 0; axis < convolution->rank; axis++) {
        column_bytes *= schedule->tile[axis];
    }
    const int64_t panel = gemm_panel_columns(filter->kernel);
    schedule->block_columns = round_up(filter->outputs, panel);
    if (sums_go_to_scratch(call) || convolution->epilogue.program ||
        has_fused(convolution, FUSE_MOMENTS | FUSE_LINE_MEANS)) {
        int64_t most = maximum(machine()->l2_bytes / 4 / column_bytes / panel, 1) * panel;
        schedule->block_columns = minimum(schedule->block_columns, most);
    }
    int64_t end = 0;
    take_bytes(&end, minimum((int64_t)call->scratch_size, MAX_TENSOR_BYTES));
    schedule->kernel_offset = take_bytes(&end, filter->scratch_bytes);
    schedule->sums_offset =
        take_bytes(&end, sums_go_to_scratch(call) ? schedule->block_columns * column_bytes : 0);
    call->scratch_size = end;
}

static Status name_kernel(Call *call, const Convolution *convolution) {
    const int64_t *tile = convolution->schedule.tile + convolution->rank - 3;
    call->kernel = region_format(
        call->region, "%s%s%s, tile %" PRId64 "x%" PRId64 "x%" PRId64,
        convolution->schedule.algorithm->name, call->kernel ? call->kernel : "",
        convolution->epilogue.requantization ? ", requantized" : "", tile[0], tile[1], tile[2]);
    return call->kernel ? ONNXRUN_OK : error_out_of_memory(call->runtime->error);
}

Status convolution_prepare(Call *call) {
    Convolution *convolution = call->state;
    const ConvolutionParameters *parameters = &convolution->parameters;
    const Filter *filter = &convolution->filter;
    const Tensor *swept = parameters->transposed ? call->inputs[INPUT_X] : call->outputs[OUTPUT_Y];
    call->flops = 2.0 * (double)tensor_count(swept) * (double)filter->taps *
                  (double)(parameters->transposed ? parameters->outputs : parameters->inputs);
    start_schedule(call, convolution);
    TRY(epilogue_prepare(call, 1, call->inputs[INPUT_BIAS] || filter_is_integer(filter),
                         &convolution->epilogue));
    convolution->schedule.stores_output_type =
        convolution->epilogue.requantization || has_fused(convolution, FUSE_BFLOAT16_OUTPUT);
    TRY(algorithms_choose(call, convolution));
    const Algorithm *algorithm = convolution->schedule.algorithm;
    TRY(algorithm->prepare ? algorithm->prepare(call, convolution) : ONNXRUN_OK);
    plan_blocks(call, convolution);
    return name_kernel(call, convolution);
}
