/* Scan of opset 8 had a batch axis first, and an optional length for each sample. It becomes a Scan
 * over the batch, whose body cuts a sample to its length, scans it, and pads the results. */
#include <string.h>

#include "parser/lower/rewrite.h"

/* The body's inputs mirror the node's, the lengths and the captures included. */
static Value **add_sample_inputs(Rewrite *sample) {
    const Node *node = sample->node;
    Value **inputs = rewrite_allocate(sample, node->input_count, sizeof *inputs);
    for (int index = 0; inputs && index < node->input_count; index++) {
        const Value *outer = node->inputs[index];
        if (outer &&
            rewrite_check(sample, graph_add_value(sample->graph, outer->name, &inputs[index]))) {
            rewrite_check(sample, graph_add_input(sample->graph, inputs[index]));
        }
    }
    return sample->status == ONNXRUN_OK ? inputs : NULL;
}

static void build_sample_body(Rewrite *sample, int state_count, int own_count) {
    const Node *node = sample->node;
    Value **inputs = add_sample_inputs(sample);
    if (!inputs) {
        return;
    }
    Value *zero = INTS(sample, 0);
    Value *pads = NULL;
    if (inputs[0]) {
        Value *length = EMIT(sample, "Reshape", inputs[0], INTS(sample, 1));
        Value *longest = rewrite_dimensions(sample, inputs[own_count - 1], 0, 1);
        pads = rewrite_join(sample, zero, EMIT(sample, "Sub", longest, length));
        for (int index = 1 + state_count; index < own_count; index++) {
            inputs[index] = EMIT(sample, "Slice", inputs[index], zero, length);
        }
    }
    rewrite_emit(sample, "Scan", node->input_count - 1, inputs + 1);
    rewrite_pass_attributes(sample);
    Node *scan = sample->current;
    scan->capture_count = node->capture_count;
    for (int index = 1; index < node->output_count; index++) {
        rewrite_next_output(sample);
    }
    for (int index = 0; index < node->output_count && sample->status == ONNXRUN_OK; index++) {
        Value *output = scan->outputs[index];
        output =
            pads && index >= state_count ? EMIT(sample, "Pad", output, pads, NULL, zero) : output;
        rewrite_check(sample, graph_add_output(sample->graph, output));
    }
}

static void lower_batched_scan(Rewrite *rewrite) {
    Node *node = rewrite->node;
    int own_count = node->input_count - node->capture_count;
    int64_t scanned_count = attribute_int(node, "num_scan_inputs", 0);
    if (scanned_count < 1 || scanned_count >= own_count) {
        rewrite_fail(rewrite, "num_scan_inputs does not fit the %d inputs", own_count);
        return;
    }
    Attribute directions = rewrite_take(rewrite, "directions", ATTRIBUTE_INTS);
    directions.name = "scan_input_directions";
    rewrite_set(rewrite, directions);

    Rewrite sample = {.node = node, .current = node, .status = rewrite->status};
    if (!rewrite_check(&sample, graph_create(rewrite->graph->store, &sample.graph))) {
        rewrite->status = sample.status;
        return;
    }
    build_sample_body(&sample, own_count - 1 - (int)scanned_count, own_count);
    if (!rewrite_check(rewrite, sample.status)) {
        return;
    }
    graph_count_uses(sample.graph);
    if (!node->inputs[0]) {
        memmove(node->inputs, node->inputs + 1, --node->input_count * sizeof *node->inputs);
    }

    rewrite_set_int(rewrite, "num_scan_inputs", node->input_count - node->capture_count);
    rewrite_set(rewrite, (Attribute){"body", ATTRIBUTE_GRAPH, 1, .graph = sample.graph});
}

const Rule legacy_scan_rules[] = {{"Scan", 8, 8, lower_batched_scan}, {0}};
