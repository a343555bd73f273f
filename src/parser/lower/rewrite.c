/* What a rule uses to read and check its node, as the file has it. */
#include "parser/lower/rewrite.h"

void rewrite_fail(Rewrite *rewrite, const char *format, ...) {
    if (rewrite->status == ONNXRUN_OK) {
        va_list arguments;
        va_start(arguments, format);
        rewrite->status =
            error_set_list(rewrite->graph->store->error, ONNXRUN_INVALID_MODEL, format, arguments);
        va_end(arguments);
    }
}

void rewrite_unsupported(Rewrite *rewrite, const char *format, ...) {
    if (rewrite->status == ONNXRUN_OK) {
        va_list arguments;
        va_start(arguments, format);
        rewrite->status =
            error_set_list(rewrite->graph->store->error, ONNXRUN_UNSUPPORTED, format, arguments);
        va_end(arguments);
    }
}

const Tensor *rewrite_initializer(const Rewrite *rewrite, int index) {
    const Value *value = rewrite_input(rewrite, index);
    if (value && value->constant) {
        return &value->constant->tensor;
    }
    return value && value->default_value ? &value->default_value->tensor : NULL;
}

bool rewrite_needs(const Rewrite *rewrite, int index) {
    const Node *node = rewrite->node;
    return index < node->output_count && node->outputs[index] &&
           node->outputs[index]->use_count > 0;
}

bool rewrite_expect_arity(Rewrite *rewrite, int required, int inputs, int outputs) {
    const Node *node = rewrite->node;
    for (int index = 0; index < required; index++) {
        if (!rewrite_input(rewrite, index)) {
            rewrite_fail(rewrite, "input %d is missing", index);
        }
    }
    if (node->input_count > inputs || node->output_count > outputs) {
        rewrite_unsupported(rewrite,
                            "it has %d inputs and %d outputs, but only %d and %d are known",
                            node->input_count, node->output_count, inputs, outputs);
    }
    return rewrite->status == ONNXRUN_OK;
}

bool rewrite_expect(Rewrite *rewrite, int required, int inputs, int outputs) {
    const Node *node = rewrite->node;
    if (node->attribute_count > 0) {
        rewrite_unsupported(rewrite, "unknown attribute '%.100s'", node->attributes[0].name);
    }
    return rewrite_expect_arity(rewrite, required, inputs, outputs);
}

Attribute rewrite_take(Rewrite *rewrite, const char *name, AttributeKind kind) {
    static const char *const kinds[] = {"an int",         "a float",          "a string",
                                        "a list of ints", "a list of floats", "a list of strings",
                                        "a tensor",       "a graph"};
    const Attribute *found = attribute_find(rewrite->node, name);
    if (found && found->kind != kind) {
        rewrite_fail(rewrite, "attribute '%s' must be %s", name, kinds[kind]);
    }
    Attribute taken = attribute_get(rewrite->node, name, kind);
    node_remove_attribute(rewrite->node, name);
    return taken;
}

int64_t rewrite_take_int(Rewrite *rewrite, const char *name, int64_t fallback) {
    Attribute taken = rewrite_take(rewrite, name, ATTRIBUTE_INT);
    return taken.count ? taken.ints[0] : fallback;
}

float rewrite_take_float(Rewrite *rewrite, const char *name, float fallback) {
    Attribute taken = rewrite_take(rewrite, name, ATTRIBUTE_FLOAT);
    return taken.count ? taken.floats[0] : fallback;
}

const char *rewrite_take_text(Rewrite *rewrite, const char *name, const char *fallback) {
    Attribute taken = rewrite_take(rewrite, name, ATTRIBUTE_STRING);
    return taken.count ? taken.strings[0].bytes : fallback;
}

void rewrite_expect_int(Rewrite *rewrite, const char *name, int64_t supported) {
    if (rewrite_take_int(rewrite, name, supported) != supported) {
        rewrite_unsupported(rewrite, "'%s' is supported only with the value %d", name,
                            (int)supported);
    }
}

void rewrite_set_input(Rewrite *rewrite, int index, Value *value) {
    Node *node = rewrite->node;
    while (rewrite->status == ONNXRUN_OK && node->input_count <= index) {
        rewrite_check(rewrite, node_add_input(rewrite->graph->store, node, NULL));
    }
    if (rewrite->status == ONNXRUN_OK) {
        node->inputs[index] = value;
    }
}
