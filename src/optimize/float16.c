/* Keeps float16 results in float32 for as long as other nodes compute with them.
 *
 * ONNX Runtime's CPU does, so models that rely on it are about: the sum of squares under a root
 * passes 65504 long before the root does. A result is rounded where it leaves the graph, enters a
 * subgraph or a sequence, or meets a Cast. A node whose results only go there is left as it is, so
 * a lone operator, or one followed by clamps and max-pools, keeps its float16 kernels. bfloat16 has
 * the range of float32, and is left alone. */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"
#include "optimize/rewrites.h"
#include "runtime/signature.h"

typedef enum Role {
    ROUNDS,   /* it reads and writes float16, whatever is around it */
    SELECTS,  /* it only passes elements on, in float32 if it gets them so and they are wanted so */
    COMPUTES, /* it wants its inputs unrounded, and can leave its results so */
} Role;

typedef struct NodeState {
    Role role;
    unsigned letters; /* a bit for each of T to W that stands for float16 */
    bool is_bounded;  /* output 0 fits float16 whatever the input is */
} NodeState;

typedef struct ValueState {
    bool is_cache;     /* a KV cache, or a selection from one */
    bool is_wanted;    /* something would gain from reading it unrounded */
    bool is_made_wide; /* `wide` is what its node writes, rather than a conversion */
    Value *wide;
} ValueState;

typedef struct Widening {
    Optimizer *optimizer;
    Graph *graph;
    int node_count; /* before any were added */
    NodeState *nodes;
    ValueState *values;
} Widening;

/* ---- What each node can do ---- */

static unsigned bit_of(char letter) {
    return letter_is_variable(letter) ? 1U << (letter - 'T') : 0;
}

/* A rule's Cast is a step inside an operator of the file, which therefore need not round there. */
static bool is_implicit_rounding(const Node *node) {
    return node_is(node, "Cast") && node->outputs[0]->type == ONNXRUN_FLOAT16 &&
           strcmp(node->origin.type, "Cast") != 0 && strcmp(node->origin.type, "CastLike") != 0;
}

/* The input or the output if it is float16, and would be float32 in a widened node; or NULL. */
static Value *data_input(const Node *node, unsigned letters, int index) {
    return bit_of(signature_input_letter(node->op, index)) & letters ? node->inputs[index] : NULL;
}

static Value *data_output(const Node *node, unsigned letters, int index) {
    bool is_data =
        bit_of(signature_output_letter(node->op, index)) & letters || is_implicit_rounding(node);
    return is_data ? node->outputs[index] : NULL;
}

/* Whether the output's type is that of a letter among `bound`, or else does not depend on the
 * inputs. It does for RandomNormalLike or a sequence, but not for the statistics of a norm. */
static bool follows_signature(const Node *node, int output, unsigned bound) {
    char letter = signature_output_letter(node->op, output);
    if (letter_is_variable(letter)) {
        return bit_of(letter) & bound || (!node->op->output_type && node->outputs[output]->type);
    }
    return letter != 'S' && letter != 'A' && (letter != 'N' || output > 0);
}

static NodeState classify(const Node *node) {
    unsigned letters = 0;
    unsigned others = 0;
    for (int index = 0; index < node->input_count; index++) {
        DataType type = node_input_type(node, index);
        *(type == ONNXRUN_FLOAT16 ? &letters : &others) |=
            type ? bit_of(signature_input_letter(node->op, index)) : 0;
    }
    if (node_is(node, "Cast")) {
        bool rounds =
            node->outputs[0]->type == ONNXRUN_FLOAT16 ? !is_implicit_rounding(node) : !letters;
        return (NodeState){rounds ? ROUNDS : COMPUTES, letters};
    }
    /* Inputs that disagree are an error, which planning should still find. */
    bool can_widen = letters && !(letters & others);
    bool selects = (node->op->view || node->op->flags & OPERATOR_SELECTS) &&
                   strcmp(attribute_text(node, "reduction", "none"), "none") == 0;
    for (int index = 0; can_widen && index < node->output_count; index++) {
        char letter = signature_output_letter(node->op, index);
        can_widen = !node->outputs[index] || follows_signature(node, index, letters | others);
        selects &= !node->outputs[index] || bit_of(letter) & letters;
    }
    return can_widen ? (NodeState){selects ? SELECTS : COMPUTES, letters} : (NodeState){ROUNDS};
}

/* A KV cache comes in as an input and leaves as an output, so it must fit float16 anyway, and
 * converting all of it for each token would take longer than the attention. Nodes that update one,
 * and attention operators that read one, therefore round. */
static void spare_caches(Widening *widening, const Node *node, NodeState *state) {
    bool attends = node->op->flags & OPERATOR_READS_CACHE;
    bool reads_input = false;
    bool reads_cache = false;
    bool updates = false;
    if (state->role != SELECTS && !attends) {
        return;
    }
    for (int index = attends; index < node->input_count; index++) {
        const Value *input = data_input(node, state->letters, index);
        reads_input |= input && !input->producer && !input->constant;
        reads_cache |= input && widening->values[input->index].is_cache;
    }
    for (int index = attends; index < node->output_count; index++) {
        const Value *output = data_output(node, state->letters, index);
        updates |= reads_input && output && output->last_use == widening->node_count;
    }
    for (int index = 0; !attends && index < node->output_count; index++) {
        if (node->outputs[index]) {
            widening->values[node->outputs[index]->index].is_cache = updates || reads_cache;
        }
    }
    state->role = updates || (attends && reads_cache) ? ROUNDS : state->role;
}

/* A standardised value is at most the root of the number of values. With a scale and a shift of at
 * most this, passing 65504 takes 2^28 values, of which all but one are equal. */
enum { LARGEST_SAFE_SCALE = 4 };

static Status check_bounds(const Optimizer *optimizer, const Node *node, NodeState *state) {
    state->is_bounded = state->role == COMPUTES && node->op->flags & OPERATOR_STANDARDIZES &&
                        node->inputs[1]->constant && node->inputs[2]->constant;
    TRY(state->is_bounded ? weights_read_for(optimizer, node) : ONNXRUN_OK);
    for (int input = 1; state->is_bounded && input <= 2; input++) {
        const Tensor *tensor = &node->inputs[input]->constant->tensor;
        state->is_bounded = type_in(tensor->type, TYPES_FLOAT);
        for (int64_t index = 0; state->is_bounded && index < tensor_count(tensor); index++) {
            float number = 0;
            convert_elements(optimizer->kernels, &number, ONNXRUN_FLOAT32, tensor_at(tensor, index),
                             tensor->type, 1);
            state->is_bounded = !isfinite(number) || fabsf(number) <= LARGEST_SAFE_SCALE;
        }
    }
    return ONNXRUN_OK;
}

static bool has_wanted_output(const Widening *widening, const Node *node, NodeState state) {
    bool wanted = false;
    for (int index = state.is_bounded; index < node->output_count; index++) {
        const Value *output = data_output(node, state.letters, index);
        wanted |= output && widening->values[output->index].is_wanted;
    }
    return wanted;
}

static void find_wanted_values(Widening *widening) {
    for (int position = widening->node_count - 1; position >= 0; position--) {
        const Node *node = widening->graph->nodes[position];
        NodeState state = widening->nodes[position];
        bool wants = state.role == COMPUTES ||
                     (state.role == SELECTS && has_wanted_output(widening, node, state));
        for (int index = 0; wants && index < node->input_count; index++) {
            const Value *input = data_input(node, state.letters, index);
            if (input) {
                widening->values[input->index].is_wanted = true;
            }
        }
    }
}

static bool should_widen(const Widening *widening, const Node *node, NodeState state) {
    bool gets_wide = false;
    for (int index = 0; state.role != ROUNDS && index < node->input_count; index++) {
        const Value *input = data_input(node, state.letters, index);
        /* The readers of a tied table must agree on its type, to share it. */
        gets_wide |= input && (widening->values[input->index].is_made_wide ||
                               (input->constant && input->constant->is_tied));
    }
    bool is_wanted = state.role != ROUNDS && has_wanted_output(widening, node, state);
    return state.role == COMPUTES ? gets_wide || is_wanted : gets_wide && is_wanted;
}

/* ---- Editing the graph ---- */

static Status set_cast_type(Store *store, Node *cast, DataType type) {
    static const int64_t types[] = {ONNXRUN_FLOAT16, ONNXRUN_FLOAT32};
    return node_set_attribute(
        store, cast, (Attribute){"to", ATTRIBUTE_INT, 1, .ints = &types[type == ONNXRUN_FLOAT32]});
}

/* Profiles and errors take the Cast for a part of `owner`. */
static Status add_cast(Graph *graph, const Node *owner, Value *from, Value *to) {
    Node *cast = NULL;
    TRY(graph_add_node(graph, owner->name, "", "Cast", &cast));
    cast->origin = owner->origin;
    cast->op = operator_find("", "Cast");
    TRY(node_add_input(graph->store, cast, from));
    TRY(node_add_output(graph->store, cast, to));
    return set_cast_type(graph->store, cast, to->type);
}

static Status add_wide_value(Widening *widening, const Value *narrow) {
    Value **wide = &widening->values[narrow->index].wide;
    TRY(graph_add_value(widening->graph, narrow->name, wide));
    (*wide)->type = ONNXRUN_FLOAT32;
    return ONNXRUN_OK;
}

static Status read_wide(Widening *widening, const Node *node, Value **input) {
    Value *narrow = *input;
    const ValueState *state = &widening->values[narrow->index];
    if (!state->wide) {
        TRY(add_wide_value(widening, narrow));
        TRY(narrow->constant
                ? weight_widen(widening->optimizer, narrow->constant, &state->wide->constant)
                : add_cast(widening->graph, node, narrow, state->wide));
    }
    *input = state->wide;
    return ONNXRUN_OK;
}

/* Gives a value that is made in float32 its rounded form, when something first needs that. */
static Status read_narrow(Widening *widening, Value *value) {
    const ValueState *state = &widening->values[value->index];
    bool is_missing = state->is_made_wide && !value->producer;
    return is_missing ? add_cast(widening->graph, state->wide->producer, state->wide, value)
                      : ONNXRUN_OK;
}

static Status write_wide(Widening *widening, Node *node, Value **output) {
    Value *narrow = *output;
    ValueState *state = &widening->values[narrow->index];
    TRY(add_wide_value(widening, narrow));
    state->is_made_wide = true;
    state->wide->producer = node;
    narrow->producer = NULL;
    *output = state->wide;
    return narrow->last_use == widening->node_count ? read_narrow(widening, narrow) : ONNXRUN_OK;
}

static Status append_node(Widening *widening, Node *node, NodeState state) {
    bool widens = should_widen(widening, node, state);
    for (int index = 0; index < node->input_count; index++) {
        Value **input = &node->inputs[index];
        bool only_measures = *input && node->op->flags & OPERATOR_READS_SHAPES &&
                             widening->values[(*input)->index].is_made_wide;
        if (only_measures || (widens && data_input(node, state.letters, index))) {
            TRY(read_wide(widening, node, input));
        } else if (*input) {
            TRY(read_narrow(widening, *input));
        }
    }
    TRY(graph_append_node(widening->graph, node));
    TRY(widens && is_implicit_rounding(node)
            ? set_cast_type(widening->graph->store, node, ONNXRUN_FLOAT32)
            : ONNXRUN_OK);
    for (int index = 0; widens && index < node->output_count; index++) {
        TRY(data_output(node, state.letters, index)
                ? write_wide(widening, node, &node->outputs[index])
                : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

static bool has_float16(const Graph *graph) {
    for (int index = 0; index < graph->value_count; index++) {
        if (graph->values[index]->type == ONNXRUN_FLOAT16) {
            return true;
        }
    }
    return false;
}

Status widen_float16(Optimizer *optimizer, Graph *graph) {
    /* A device computes in float16 for speed, as ONNX Runtime's devices do. */
    if (optimizer->has_device || !has_float16(graph)) {
        return ONNXRUN_OK;
    }
    Widening widening = {
        optimizer, graph, graph->node_count,
        region_allocate(&optimizer->scratch, graph->node_count, sizeof(NodeState)),
        region_allocate(&optimizer->scratch, graph->value_count, sizeof(ValueState))};
    if (!widening.nodes || !widening.values) {
        return error_out_of_memory(graph->store->error);
    }
    Node **nodes = graph->nodes;
    for (int position = 0; position < widening.node_count; position++) {
        widening.nodes[position] = classify(nodes[position]);
        spare_caches(&widening, nodes[position], &widening.nodes[position]);
        TRY(check_bounds(optimizer, nodes[position], &widening.nodes[position]));
    }
    find_wanted_values(&widening);
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int position = 0; position < widening.node_count; position++) {
        TRY(append_node(&widening, nodes[position], widening.nodes[position]));
    }
    return ONNXRUN_OK;
}
