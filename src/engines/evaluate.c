/* Drives the hooks of one operator record. */
#include "engines/evaluate.h"

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "runtime/signature.h"

Status call_open(Call *call, const Node *node, Runtime *runtime, Region *region) {
    *call = (Call){.op = node->op,
                   .node = node,
                   .runtime = runtime,
                   .region = region,
                   .input_count = node->input_count,
                   .output_count = node->output_count};
    const Arity arity = signature_arity(node->op);
    const int64_t inputs = maximum(arity.inputs, node->input_count);
    call->inputs =
        call_allocate(call, inputs + maximum(arity.outputs, node->output_count), sizeof(Tensor *));
    call->outputs = call->inputs ? call->inputs + inputs : NULL;
    call->state = call_allocate(call, 1, node->op->state_size);
    return call->inputs && call->state ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

static Status express(Call *call) {
    Expression expression;
    expression.count = 0;
    if (!call->op->express(call, &expression)) {
        return ONNXRUN_OK;
    }
    call->op = &map_operator;
    call->expression = expression_keep(call->region, &expression);
    call->state = call_allocate(call, 1, map_operator.state_size);
    return call->expression && call->state ? ONNXRUN_OK : error_out_of_memory(call->runtime->error);
}

Status call_infer(Call *call) {
    TRY(signature_bind_types(call));
    TRY(call->op->infer(call));
    for (int index = 0; index < call->output_count; index++) {
        Tensor *output = call->outputs[index];
        if (output) {
            output->constant = false;
            output->buffer = NULL;
            output->data = NULL;
            const Status status = tensor_check_shape(output, call->runtime->error);
            if (status != ONNXRUN_OK) {
                return error_prefix(call->runtime->error, status, "output %d", index);
            }
            tensor_set_layout(output, LAYOUT_DENSE);
        }
    }
    return call->op->express ? express(call) : ONNXRUN_OK;
}

bool call_is_empty(const Call *call) {
    for (int index = 0; index < call->output_count; index++) {
        if (call->outputs[index] && tensor_count(call->outputs[index]) > 0) {
            return false;
        }
    }
    return !(call->op->flags & OPERATOR_RUNS_WHEN_EMPTY);
}

bool call_try_views(const Call *call, int64_t *offsets) {
    bool possible = call->op->view != NULL;
    for (int index = 0; possible && index < call->output_count; index++) {
        offsets[index] = 0;
        if (call->outputs[index] && tensor_count(call->outputs[index]) > 0) {
            possible = call->op->view(call, index, &offsets[index]);
        }
    }
    for (int index = 0; !possible && index < call->output_count; index++) {
        if (call->outputs[index]) {
            tensor_set_layout(call->outputs[index], LAYOUT_DENSE);
        }
    }
    return possible;
}

const Layout *call_choose_layouts(Call *call) {
    int count = (int)maximum(call->input_count, signature_arity(call->op).inputs);
    Layout *wanted = call_allocate(call, count, sizeof *wanted);
    if (wanted && call->op->layouts) {
        call->op->layouts(call, wanted);
    }
    return wanted;
}

/* Copies what `output` describes at `source` into its own data, and leaves it dense. */
static void gather(const Call *call, Tensor *output, void *source, void *own_data) {
    Tensor from = *output;
    from.data = source;
    output->data = own_data;
    tensor_set_layout(output, LAYOUT_DENSE);
    if (source != own_data && tensor_count(output) > 0) {
        copy_tensor(call->runtime->kernels, call->runtime->threads, output, &from);
    }
}

static Status convert_input(Call *call, int index, Layout layout) {
    const Tensor *input = call->inputs[index];
    if (!input || tensor_has_layout(input, layout)) {
        return ONNXRUN_OK;
    }
    Tensor *copy = call_allocate(call, 1, sizeof *copy);
    void *data = copy ? call_temporary(call, tensor_bytes(input), 1) : NULL;
    if (!data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *copy = tensor_of(input->type, input->rank, input->shape, data);
    tensor_set_layout(copy, layout);
    copy_tensor(call->runtime->kernels, call->runtime->threads, copy, input);
    call->inputs[index] = copy;
    return ONNXRUN_OK;
}

/* Runs the operator in the layouts that it prefers, through temporaries where those are not dense.
 */
static Status run_in_layouts(Call *call, double max_flops) {
    const Layout *wanted = call_choose_layouts(call);
    void **own_data = call_allocate(call, call->output_count, sizeof *own_data);
    if (!wanted || !own_data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < call->input_count; index++) {
        TRY(convert_input(call, index, wanted[index]));
    }
    for (int index = 0; index < call->output_count; index++) {
        Tensor *output = call->outputs[index];
        own_data[index] = output ? output->data : NULL;
        if (output && !tensor_has_layout(output, LAYOUT_DENSE)) {
            output->data = call_temporary(call, tensor_bytes(output), 1);
            TRY(output->data ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
        }
    }
    TRY(call->op->prepare ? call->op->prepare(call) : ONNXRUN_OK);
    TRY(call->flops > max_flops ? ONNXRUN_LIMIT_EXCEEDED : ONNXRUN_OK);
    TRY(runtime_reserve_scratch(call->runtime, call->scratch_size));
    TRY(call->op->run(call));
    for (int index = 0; index < call->output_count; index++) {
        if (call->outputs[index]) {
            gather(call, call->outputs[index], call->outputs[index]->data, own_data[index]);
        }
    }
    return call_check_cancelled(call);
}

Status call_evaluate(Call *call, double max_flops) {
    if (call_is_empty(call)) {
        return ONNXRUN_OK;
    }
    int64_t *offsets = call_allocate(call, call->output_count, sizeof *offsets);
    if (!offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (!call_try_views(call, offsets)) {
        Status status = run_in_layouts(call, max_flops);
        runtime_release_temporaries(call->runtime);
        return status;
    }
    for (int index = 0; index < call->output_count; index++) {
        Tensor *output = call->outputs[index];
        if (output) {
            gather(call, output, tensor_at(call->inputs[0], offsets[index]), output->data);
        }
    }
    return ONNXRUN_OK;
}
