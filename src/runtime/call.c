/* The checks that operators make on their inputs and attributes, with uniform messages. */
#include "runtime/call.h"

#include <string.h>

Status call_fail(const Call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(call->runtime->error, ONNXRUN_INVALID_INPUT, format, arguments);
    va_end(arguments);
    return ONNXRUN_INVALID_INPUT;
}

Status call_unsupported(const Call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(call->runtime->error, ONNXRUN_UNSUPPORTED, format, arguments);
    va_end(arguments);
    return ONNXRUN_UNSUPPORTED;
}

Status call_axis(const Call *call, int64_t axis, int rank, int *result) {
    if (axis < -rank || axis >= rank) {
        return call_fail(call, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    }
    *result = (int)(axis < 0 ? axis + rank : axis);
    return ONNXRUN_OK;
}

static Status refuse_shape(const Call *call, int index) {
    const Node *node = call->node;
    bool named = node && index < node->input_count && node->inputs[index];
    return call_fail(call, "input %d ('%.200s') has shape %s, but must have ", index,
                     named ? node->inputs[index]->name : "", shape_text(call->inputs[index]).text);
}

Status call_expect_rank(const Call *call, int index, int lowest, int highest) {
    const Tensor *input = call->inputs[index];
    if (!input || (input->rank >= lowest && input->rank <= highest)) {
        return ONNXRUN_OK;
    }
    Status status = refuse_shape(call, index);
    error_append(call->runtime->error, "rank %d", lowest);
    if (highest >= MAX_RANK) {
        error_append(call->runtime->error, " or more");
    } else if (highest > lowest) {
        error_append(call->runtime->error, " to %d", highest);
    }
    return status;
}

Status call_expect_shape(const Call *call, int index, int rank, const int64_t *shape) {
    Tensor expected;
    tensor_set_shape(&expected, rank, shape);
    if (!call->inputs[index] || tensor_same_shape(call->inputs[index], &expected)) {
        return ONNXRUN_OK;
    }
    Status status = refuse_shape(call, index);
    error_append(call->runtime->error, "shape %s", shape_text(&expected).text);
    return status;
}

Status call_expect_scalar(const Call *call, int index) {
    if (!call->inputs[index] || tensor_count(call->inputs[index]) == 1) {
        return ONNXRUN_OK;
    }
    Status status = refuse_shape(call, index);
    error_append(call->runtime->error, "exactly one element");
    return status;
}

Status call_check_rank(const Call *call, int64_t rank) {
    if (rank > MAX_RANK) {
        return error_set(call->runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                         "rank %" PRId64 " is past the limit of %d", rank, MAX_RANK);
    }
    return ONNXRUN_OK;
}

Status call_choice(const Call *call, const char *name, const char *choices, int *result) {
    const char *word = attribute_text(call->node, name, NULL);
    *result = 0;
    if (!word) {
        return ONNXRUN_OK;
    }
    for (const char *choice = choices; *choice; ++*result) {
        size_t length = strcspn(choice, "|");
        if (strlen(word) == length && memcmp(word, choice, length) == 0) {
            return ONNXRUN_OK;
        }
        choice += length + (choice[length] == '|');
    }
    return call_fail(call, "attribute %s is '%.100s', but must be one of %s", name, word, choices);
}

Status call_type_attribute(const Call *call, const char *name, DataType fallback, TypeSet allowed,
                           DataType *result) {
    int64_t number = attribute_int(call->node, name, fallback);
    DataType type = number > 0 && number < TYPE_COUNT ? (DataType)number : ONNXRUN_UNDEFINED;
    if (!type_in(type, allowed)) {
        return call_fail(call, "attribute %s cannot be %" PRId64 " (%s)", name, number,
                         type_name(type));
    }
    *result = type;
    return ONNXRUN_OK;
}

Status call_broadcast(const Call *call, Tensor *result, const Tensor *operand) {
    int rank = (int)maximum(result->rank, operand->rank);
    int64_t shape[MAX_RANK];
    for (int back = 1; back <= rank; back++) {
        int64_t a = back <= result->rank ? result->shape[result->rank - back] : 1;
        int64_t b = back <= operand->rank ? operand->shape[operand->rank - back] : 1;
        if (a != b && a != 1 && b != 1) {
            return call_fail(call, "shapes %s and %s do not broadcast", shape_text(result).text,
                             shape_text(operand).text);
        }
        shape[rank - back] = a == 1 ? b : a;
    }
    tensor_set_shape(result, rank, shape);
    return ONNXRUN_OK;
}

Status infer_same_shape(Call *call) {
    tensor_copy_shape(call->outputs[0], call->inputs[0]);
    return ONNXRUN_OK;
}

Status infer_broadcast(Call *call) {
    call->outputs[0]->rank = 0;
    for (int index = 0; index < call->input_count; index++) {
        if (call->inputs[index]) {
            TRY(call_broadcast(call, call->outputs[0], call->inputs[index]));
        }
    }
    return ONNXRUN_OK;
}

DataType output_type_by_dtype(const Node *node, int output) {
    (void)output;
    return attribute_type(node, "dtype",
                          node->input_count ? node_input_type(node, 0) : ONNXRUN_FLOAT32);
}
