/* Infers what a model leaves open about its outputs. There is no symbolic algebra, so the graph's
 * shapes are traced for several sizes of the dynamic dimensions. A size that never changes is
 * fixed, and one that always equals that of a named input dimension takes its name. */
#include <math.h>
#include <string.h>

#include "engines/evaluate.h"
#include "exec/run/session.h"

/* Dynamic dimension number i gets the size base + i * step. The tiny and the large sizes expose
 * minima, maxima and quotients that only look constant; multiples of 32 suit strided networks.
 */
static const struct {
    int64_t base, step;
} probes[] = {{1, 0}, {2, 1}, {32, 32}, {96, 64}, {256, 0}, {1 << 14, 0}, {1 << 20, 0}};

enum { PROBE_COUNT = COUNT_OF(probes), MAX_NAMES = 16 };

typedef struct Inference {
    Session *session;
    const Graph *graph;
    Region region, call_region;
    const char *names[MAX_NAMES]; /* of the inputs' dimensions; any others count as unnamed */
    int name_count;
    Tensor *values;  /* by value: of undefined type if unknown, with data if that is known too */
    Tensor *results; /* by output, then by probe */
} Inference;

static int64_t probe_size(int probe, int number) {
    return probes[probe].base + number * probes[probe].step;
}

/* Dimensions share a number if they have the same name, or none and the same axis. */
static int number_dimension(Inference *inference, const char *name, int axis) {
    int number = 0;
    while (name && number < inference->name_count && strcmp(inference->names[number], name) != 0) {
        number++;
    }
    if (!name || number == MAX_NAMES) {
        return MAX_NAMES + axis;
    }
    inference->names[number] = name;
    inference->name_count = (int)maximum(inference->name_count, number + 1);
    return number;
}

static void assume_input(Inference *inference, int index, int probe) {
    const onnxrun_port *port = &inference->session->model->parsed.inputs[index];
    if (port->kind != ONNXRUN_TENSOR || port->optional || port->rank < 0) {
        return;
    }
    Tensor input = {.type = port->type, .rank = port->rank};
    for (int axis = 0; axis < port->rank; axis++) {
        input.shape[axis] =
            port->shape[axis] >= 0
                ? port->shape[axis]
                : probe_size(probe, number_dimension(inference, port->dimension_names[axis], axis));
    }
    if (tensor_check_shape(&input, inference->session->runtime.error) == ONNXRUN_OK) {
        tensor_set_layout(&input, LAYOUT_DENSE);
        inference->values[inference->graph->inputs[index]->index] = input;
    }
}

static bool is_small(const Tensor *tensor) {
    return tensor->type != ONNXRUN_STRING && tensor_count(tensor) <= MAX_PLAN_TIME_ELEMENTS;
}

static bool can_evaluate(const Call *call) {
    uint32_t flags = call->op->flags;
    bool possible = !(flags & (OPERATOR_RANDOM | OPERATOR_NOT_FOLDED)) && !call->node->packed;
    for (int index = 0; index < call->input_count && !(flags & OPERATOR_READS_SHAPES); index++) {
        const Tensor *input = call->inputs[index];
        possible &= !input || (input->data && is_small(input));
    }
    for (int index = 0; index < call->output_count; index++) {
        possible &= !call->outputs[index] || is_small(call->outputs[index]);
    }
    return possible;
}

static Status evaluate(Inference *inference, Call *call) {
    for (int index = 0; index < call->output_count; index++) {
        Tensor *output = call->outputs[index];
        if (output) {
            output->data = region_allocate(&inference->region, tensor_bytes(output), 1);
            TRY(output->data ? ONNXRUN_OK : error_out_of_memory(call->runtime->error));
        }
    }
    return call_evaluate(call, INFINITY);
}

static Status trace_node(Inference *inference, const Node *node) {
    Call call;
    region_reset(&inference->call_region);
    TRY(node->op->infer ? ONNXRUN_OK : ONNXRUN_UNSUPPORTED);
    TRY(call_open(&call, node, &inference->session->runtime, &inference->call_region));
    for (int index = 0; index < node->input_count; index++) {
        const Value *value = node->inputs[index];
        if (!value) {
            continue;
        }
        Tensor *input =
            value->constant ? &value->constant->tensor : &inference->values[value->index];
        if (!input->type || (operator_reads_contents(node->op, index) && !input->data)) {
            return ONNXRUN_UNSUPPORTED;
        }
        call.inputs[index] = input;
    }
    for (int index = 0; index < node->output_count; index++) {
        const Value *value = node->outputs[index];
        call.outputs[index] = value ? &inference->values[value->index] : NULL;
    }
    TRY(call_infer(&call));
    return can_evaluate(&call) ? evaluate(inference, &call) : ONNXRUN_OK;
}

/* A node that refuses these sizes, or needs data, only leaves its outputs unknown. */
static Status trace(Inference *inference, int probe) {
    const Graph *graph = inference->graph;
    memset(inference->values, 0, graph->value_count * sizeof(Tensor));
    for (int index = 0; index < graph->input_count; index++) {
        assume_input(inference, index, probe);
    }
    for (int position = 0; position < graph->node_count; position++) {
        const Node *node = graph->nodes[position];
        Status status = trace_node(inference, node);
        runtime_release_temporaries(&inference->session->runtime);
        TRY(status == ONNXRUN_OUT_OF_MEMORY ? status : ONNXRUN_OK);
        for (int index = 0; status != ONNXRUN_OK && index < node->output_count; index++) {
            if (node->outputs[index]) {
                inference->values[node->outputs[index]->index] = (Tensor){0};
            }
        }
    }
    for (int index = 0; index < graph->output_count; index++) {
        const Value *value = graph->outputs[index];
        inference->results[index * PROBE_COUNT + probe] =
            value->constant ? value->constant->tensor : inference->values[value->index];
    }
    return ONNXRUN_OK;
}

/* A result that the others agree with in rank, or NULL. It takes two of them, and one in which the
 * dynamic dimensions differed from each other. */
static const Tensor *find_witness(const Tensor *results) {
    const Tensor *witness = NULL;
    int count = 0;
    bool varied = false;
    for (int probe = 0; probe < PROBE_COUNT; probe++) {
        if (!results[probe].type) {
            continue;
        }
        if (witness && witness->rank != results[probe].rank) {
            return NULL;
        }
        witness = &results[probe];
        count++;
        varied |= probes[probe].step > 0;
    }
    return count >= 2 && varied ? witness : NULL;
}

/* Whether the axis always had the size of dynamic dimension `number`; or, for -1, `fixed_size`. */
static bool always_has_size(const Tensor *results, int axis, int number, int64_t fixed_size) {
    for (int probe = 0; probe < PROBE_COUNT; probe++) {
        int64_t size = number < 0 ? fixed_size : probe_size(probe, number);
        if (results[probe].type && results[probe].shape[axis] != size) {
            return false;
        }
    }
    return true;
}

/* What the model declares stands, except that a size replaces a name. */
static Status complete_port(const Inference *inference, const Tensor *results, onnxrun_port *port) {
    const Tensor *witness = find_witness(results);
    if (!witness || port->kind != ONNXRUN_TENSOR ||
        (port->rank >= 0 && port->rank != witness->rank)) {
        return ONNXRUN_OK;
    }
    Session *session = inference->session;
    int64_t *shape = region_allocate(&session->region, witness->rank, sizeof *shape);
    const char **names = region_allocate(&session->region, witness->rank, sizeof *names);
    TRY(shape && names ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    for (int axis = 0; axis < witness->rank; axis++) {
        shape[axis] = port->rank < 0 ? -1 : port->shape[axis];
        if (shape[axis] < 0 && always_has_size(results, axis, -1, witness->shape[axis])) {
            shape[axis] = witness->shape[axis];
        }
        names[axis] = port->rank < 0 || shape[axis] >= 0 ? NULL : port->dimension_names[axis];
        for (int number = 0; number < inference->name_count && shape[axis] < 0; number++) {
            if (!names[axis] && always_has_size(results, axis, number, 0)) {
                names[axis] = inference->names[number];
            }
        }
    }
    port->type = port->type ? port->type : witness->type;
    port->rank = witness->rank;
    port->shape = shape;
    port->dimension_names = names;
    return ONNXRUN_OK;
}

static bool is_complete(const onnxrun_port *port) {
    bool complete = port->type && port->rank >= 0;
    for (int axis = 0; axis < port->rank; axis++) {
        complete &= port->shape[axis] >= 0;
    }
    return complete || port->kind != ONNXRUN_TENSOR;
}

static Status infer_outputs(Inference *inference) {
    Session *session = inference->session;
    const Graph *graph = inference->graph;
    size_t count = graph->output_count;
    onnxrun_port *ports =
        region_copy(&session->region, session->model->parsed.outputs, count, sizeof *ports);
    inference->values = region_allocate(&inference->region, graph->value_count, sizeof(Tensor));
    inference->results = region_allocate(&inference->region, count * PROBE_COUNT, sizeof(Tensor));
    TRY(ports && inference->values && inference->results ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    for (int probe = 0; probe < PROBE_COUNT; probe++) {
        TRY(trace(inference, probe));
    }
    for (size_t index = 0; index < count; index++) {
        TRY(complete_port(inference, &inference->results[index * PROBE_COUNT], &ports[index]));
    }
    session->inferred_outputs = ports;
    return ONNXRUN_OK;
}

Status onnxrun_session_infer_output(Session *session, size_t index, const onnxrun_port **port,
                                    Error *error) {
    if (!session || !port || index >= onnxrun_model_output_count(session->model)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "a required argument is NULL, or the model has no such output");
    }
    *port = onnxrun_model_output(session->model, index);
    if (is_complete(*port)) {
        return ONNXRUN_OK;
    }
    if (!session->inferred_outputs) {
        Error refusal; /* nodes fail here without the call failing */
        Region region = {.allocator = session->region.allocator};
        Inference inference = {session, session->main_frame->graph, region, region};
        session->runtime.error = &refusal;
        atomic_store(&session->runtime.cancelled, false);
        float_mode_enter(&session->callers_float_mode, float_flush_mode());
        Status status = infer_outputs(&inference);
        float_mode_leave(&session->callers_float_mode);
        session->runtime.error = NULL;
        region_release(&inference.region);
        region_release(&inference.call_region);
        TRY(status == ONNXRUN_OK ? status : error_out_of_memory(error));
    }
    *port = &session->inferred_outputs[index];
    return ONNXRUN_OK;
}
