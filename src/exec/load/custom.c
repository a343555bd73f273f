/* The host's own operators. Each becomes a dynamic operator, so it is never folded or fused, and
 * its outputs may have any shapes. */
#include <string.h>

#include "exec/load/model.h"
#include "runtime/call.h"

typedef struct CustomOperator {
    Operator op; /* first, so that a call's operator leads back here */
    onnxrun_custom_operator host;
} CustomOperator;

struct onnxrun_call {
    Call *call;
    Error *error;
};

static onnxrun_value lend(const Tensor *tensor) {
    return (onnxrun_value){tensor->type, tensor->rank, tensor->shape, tensor->data};
}

Status onnxrun_call_output(onnxrun_call *call, size_t index, DataType type, int rank,
                           const int64_t *shape, void **data) {
    const Call *inner = call->call;
    Tensor *output = index < (size_t)inner->output_count ? inner->outputs[index] : NULL;
    if (index >= (size_t)inner->output_count || (output && output->buffer)) {
        return error_set(call->error, ONNXRUN_INVALID_ARGUMENT,
                         "output %zu does not exist, or was already made", index);
    }
    if (!type_in(type, TYPES_REAL | TYPES_COMPLEX) || rank < 0 || rank > MAX_RANK ||
        (rank > 0 && !shape)) {
        return error_set(call->error, ONNXRUN_INVALID_ARGUMENT,
                         "output %zu needs a type of numbers, and a shape of rank 0 to %d", index,
                         MAX_RANK);
    }
    Tensor made = {.type = type};
    tensor_set_shape(&made, rank, shape);
    TRY(tensor_allocate(&made, inner->runtime->buffers, call->error));
    *data = made.data;
    if (output) {
        *output = made;
    } else {
        /* The node has no use for this one, which the host need not know. */
        made.buffer->next = inner->runtime->temporaries;
        inner->runtime->temporaries = made.buffer;
    }
    return ONNXRUN_OK;
}

onnxrun_value onnxrun_call_attribute(const onnxrun_call *call, const char *name) {
    const Attribute *attribute = attribute_find(call->call->node, name);
    if (!attribute) {
        return (onnxrun_value){.kind = ONNXRUN_NONE};
    }
    const int64_t *shape = &attribute->count;
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS:
        return (onnxrun_value){ONNXRUN_INT64, attribute->kind == ATTRIBUTE_INTS, shape,
                               attribute->ints};
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return (onnxrun_value){ONNXRUN_FLOAT32, attribute->kind == ATTRIBUTE_FLOATS, shape,
                               attribute->floats};
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_STRINGS:
        return (onnxrun_value){ONNXRUN_STRING, attribute->kind == ATTRIBUTE_STRINGS, shape,
                               attribute->strings};
    default:
        return lend(&attribute->tensor->tensor);
    }
}

static Status run(Call *call) {
    const onnxrun_custom_operator *host = &((const CustomOperator *)call->op)->host;
    onnxrun_value *inputs = call_temporary(call, call->input_count, sizeof *inputs);
    if (!inputs) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < call->input_count; index++) {
        const Tensor *input = call->inputs[index];
        if (input && input->kind != ONNXRUN_TENSOR) {
            return call_unsupported(call, "a custom operator takes only tensors");
        }
        inputs[index] = input ? lend(input) : (onnxrun_value){.kind = ONNXRUN_NONE};
    }
    Error error;
    error_set(&error, ONNXRUN_OK, "the custom operator failed");
    Status status = host->run(host->context, &(onnxrun_call){call, &error}, inputs,
                              call->input_count, call->output_count, &error);
    if (status != ONNXRUN_OK) {
        return error_set(call->runtime->error, status, "%.*s", (int)sizeof error.message,
                         error.message);
    }
    for (int index = 0; index < call->output_count; index++) {
        if (call->outputs[index] && !call->outputs[index]->buffer) {
            return error_set(call->runtime->error, ONNXRUN_INVALID_ARGUMENT,
                             "the custom operator did not make output %d", index);
        }
    }
    return ONNXRUN_OK;
}

static bool is_built_in(const char *domain, const char *name) {
    onnxrun_operator entry;
    for (size_t index = 0; parser_lowered_operator_at(index, &entry); index++) {
        if (strcmp(entry.name, name) == 0 && strcmp(entry.domain, domain) == 0) {
            return true;
        }
    }
    return operator_find(domain, name) != NULL;
}

static Status adopt(Store *store, const onnxrun_custom_operator *host, CustomOperator *custom) {
    if (!host->domain || !host->name || !host->run) {
        return error_set(store->error, ONNXRUN_INVALID_ARGUMENT,
                         "a custom operator needs a domain, a name and a function");
    }
    if (is_built_in(host->domain, host->name)) {
        return error_set(store->error, ONNXRUN_INVALID_ARGUMENT,
                         "%.100s is built in, and a custom operator cannot replace it", host->name);
    }
    *custom = (CustomOperator){.op = {.name = region_text(&store->region, host->name),
                                      .domain = region_text(&store->region, host->domain),
                                      .signature = "A*->A*",
                                      .run = run},
                               .host = {.run = host->run, .context = host->context}};
    return custom->op.name && custom->op.domain ? ONNXRUN_OK : error_out_of_memory(store->error);
}

Status model_adopt_custom_operators(Model *model, const onnxrun_model_options *options) {
    size_t count = options->custom_operators ? options->custom_operator_count : 0;
    model->custom_operators = store_allocate(&model->store, count, sizeof(CustomOperator));
    if (!model->custom_operators) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (size_t index = 0; index < count; index++) {
        TRY(adopt(&model->store, &options->custom_operators[index],
                  &model->custom_operators[index]));
    }
    model->custom_operator_count = count;
    return ONNXRUN_OK;
}

static bool has_subgraph(const Node *node) {
    for (int index = 0; index < node->attribute_count; index++) {
        if (node->attributes[index].kind == ATTRIBUTE_GRAPH) {
            return true;
        }
    }
    return false;
}

const Operator *model_find_custom_operator(const Model *model, const Node *node) {
    for (size_t index = 0; index < model->custom_operator_count; index++) {
        const Operator *op = &model->custom_operators[index].op;
        if (strcmp(op->name, node->type) == 0 && strcmp(op->domain, node->domain) == 0) {
            return has_subgraph(node) ? NULL : op;
        }
    }
    return NULL;
}
