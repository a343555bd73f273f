/* libFuzzer's mutator for models, and the mutations of nodes, which the operators' records guide.
 */
#include <stdio.h>
#include <string.h>

#include "mutate.h"
#include "parser/decode/wire.h"
#include "parser/parser.h"
#include "runtime/operator.h"

#define PROTO_KIND(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

#define APPEND(mutator, message, list, item)                                                       \
    ((message)->list = longer_list(mutator, (message)->list, (message)->n_##list, sizeof(item)),   \
     (message)->list[(message)->n_##list++] = (item))

static Onnx__NodeProto *pick_node(Mutator *mutator) {
    return pick_message(mutator, &onnx__node_proto__descriptor);
}

static void *create_message(Mutator *mutator, const ProtobufCMessageDescriptor *kind) {
    void *message = region_allocate(&mutator->region, 1, kind->sizeof_message);
    protobuf_c_message_init(kind, message);
    return message;
}

static void fill_attribute(Mutator *mutator, Onnx__AttributeProto *attribute, const char *kind) {
    static const char *const words[] = {
        "SAME_UPPER", "SAME_LOWER",    "VALID",       "SAME",
        "CALCULATED", "NCDHW",         "NDHWC",       "NHWC",
        "ND",         "constant",      "reflect",     "edge",
        "wrap",       "linear",        "cubic",       "nearest",
        "border",     "reflection",    "max",         "add",
        "mul",        "align_corners", "asymmetric",  "tf_crop_and_resize",
        "ceil",       "not_larger",    "not_smaller", "bidirectional",
        "reverse",    "circular"};
    if (strcmp(kind, "int") == 0) {
        attribute->type = PROTO_KIND(INT);
        attribute->has_i = true;
        attribute->i = pick(mutator, 2) ? 1 : pick_int(mutator);
    } else if (strcmp(kind, "float") == 0) {
        attribute->type = PROTO_KIND(FLOAT);
        attribute->has_f = true;
        attribute->f = pick_float(mutator);
    } else if (strcmp(kind, "string") == 0) {
        char *word = region_text(&mutator->region, PICK(mutator, words));
        attribute->type = PROTO_KIND(STRING);
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
    } else if (strcmp(kind, "ints") == 0) {
        attribute->type = PROTO_KIND(INTS);
        for (size_t count = pick(mutator, 2) ? 2 << pick(mutator, 2) : pick(mutator, 7); count > 0;
             count--) {
            int64_t number = pick(mutator, 4) ? 1 + (int64_t)pick(mutator, 3) : pick_int(mutator);
            APPEND(mutator, attribute, ints, number);
        }
    } else {
        attribute->type = strcmp(kind, "floats") == 0 ? PROTO_KIND(FLOATS) : PROTO_KIND(STRINGS);
    }
}

/* Sets one of the attributes that the node's operator declares. */
static void set_attribute(Mutator *mutator) {
    Onnx__NodeProto *node = pick_node(mutator);
    const Operator *op =
        node ? operator_find(text_or_empty(node->domain), text_or_empty(node->op_type)) : NULL;
    if (!op || !op->attributes || !op->attributes[0]) {
        return;
    }
    const char *declaration = op->attributes + pick(mutator, strlen(op->attributes));
    while (declaration > op->attributes && declaration[-1] != ' ') {
        declaration--;
    }
    char name[64];
    char kind[8];
    if (sscanf(declaration, " %63[^:]:%7[a-z]", name, kind) != 2) {
        return;
    }
    Onnx__AttributeProto *attribute = create_message(mutator, &onnx__attribute_proto__descriptor);
    attribute->name = region_text(&mutator->region, name);
    attribute->has_type = true;
    fill_attribute(mutator, attribute, kind);
    for (size_t index = 0; index < node->n_attribute; index++) {
        if (strcmp(text_or_empty(node->attribute[index]->name), name) == 0) {
            node->attribute[index] = attribute;
            return;
        }
    }
    APPEND(mutator, node, attribute, attribute);
}

static void change_operator(Mutator *mutator) {
    enum { MORE_THAN_ALL = 400 };
    Onnx__NodeProto *node = pick_node(mutator);
    onnxrun_operator entry;
    while (!onnxrun_operator_at(pick(mutator, MORE_THAN_ALL), &entry)) {
    }
    if (node) {
        node->op_type = (char *)entry.name;
        node->domain = (char *)entry.domain;
        node->n_attribute = pick(mutator, 2) ? 0 : node->n_attribute;
    }
}

static void change_opset(Mutator *mutator) {
    Onnx__OperatorSetIdProto *import =
        pick_message(mutator, &onnx__operator_set_id_proto__descriptor);
    if (import) {
        import->version = 1 + (int64_t)pick(mutator, parser_newest_opset("") + 1);
    }
}

/* Puts a node before an input of another, or after an output, to reach views and fusions. */
static void insert_node(Mutator *mutator) {
    static const struct {
        char *type;
        int input_count;
    } kinds[] = {{"Transpose", 1}, {"Relu", 1},    {"Sigmoid", 1}, {"Identity", 1}, {"Softmax", 1},
                 {"Flatten", 1},   {"Squeeze", 1}, {"Add", 2},     {"Mul", 2},      {"Max", 2},
                 {"CastLike", 2},  {"Expand", 2},  {"MatMul", 2},  {"Clip", 3}};
    Onnx__GraphProto *graph = mutator->model->graph;
    Onnx__NodeProto *host = graph->n_node ? graph->node[pick(mutator, graph->n_node)] : NULL;
    if (!host || host->n_input == 0 || host->n_output == 0) {
        return;
    }
    bool before = pick(mutator, 2);
    char **place = before ? &host->input[pick(mutator, host->n_input)] : &host->output[0];
    char *between = region_format(&mutator->region, "t%zu", pick(mutator, 100000));
    size_t kind = pick(mutator, COUNT_OF(kinds));
    Onnx__NodeProto *node = create_message(mutator, &onnx__node_proto__descriptor);
    node->op_type = kinds[kind].type;
    APPEND(mutator, node, input, before ? *place : between);
    APPEND(mutator, node, output, before ? between : *place);
    for (int index = 1; index < kinds[kind].input_count; index++) {
        char *other = pick(mutator, 2) ? node->input[0] : host->input[pick(mutator, host->n_input)];
        APPEND(mutator, node, input, other);
    }
    *place = between;
    APPEND(mutator, graph, node, node);
}

/* Gives a node one more input, with data of its own, or one more output. */
static void add_operand(Mutator *mutator) {
    Onnx__GraphProto *graph = mutator->model->graph;
    Onnx__NodeProto *node = pick_node(mutator);
    const Onnx__TensorProto *model = pick_message(mutator, &onnx__tensor_proto__descriptor);
    char *name = region_format(&mutator->region, "n%zu", pick(mutator, 100000));
    if (node && model && pick(mutator, 2)) {
        Onnx__TensorProto *tensor = region_copy(&mutator->region, model, 1, sizeof *model);
        tensor->name = name;
        APPEND(mutator, graph, initializer, tensor);
        APPEND(mutator, node, input, name);
    } else if (node) {
        Onnx__ValueInfoProto *output = create_message(mutator, &onnx__value_info_proto__descriptor);
        output->name = name;
        APPEND(mutator, graph, output, output);
        APPEND(mutator, node, output, name);
    }
}

/* An input with a default becomes a constant, which is folded or packed. */
static void freeze_input(Mutator *mutator) {
    Onnx__GraphProto *graph = mutator->model->graph;
    if (graph->n_input > 0) {
        size_t index = pick(mutator, graph->n_input);
        graph->input[index] = graph->input[--graph->n_input];
    }
}

static void change_attribute(Mutator *mutator) {
    mutate_field(mutator, pick_message(mutator, &onnx__attribute_proto__descriptor));
}

static void change_structure(Mutator *mutator) {
    static const ProtobufCMessageDescriptor *const kinds[] = {
        &onnx__node_proto__descriptor,     &onnx__node_proto__descriptor,
        &onnx__graph_proto__descriptor,    &onnx__tensor_proto__descriptor,
        &onnx__function_proto__descriptor, &onnx__tensor_shape_proto__dimension__descriptor};
    mutate_field(mutator, pick_message(mutator, PICK(mutator, kinds)));
}

static void *allocate_in_region(void *region, size_t size) {
    return region_allocate(region, size, 1);
}

static void leave_in_region(void *region, void *memory) {
    (void)region;
    (void)memory;
}

/* The new size, or 0 if the bytes are left as they were. */
static size_t mutate_model(Mutator *mutator, uint8_t *bytes, size_t size, size_t capacity) {
    static void (*const mutations[])(Mutator *) = {
        mutate_sizes,  mutate_sizes,     mutate_sizes,     mutate_to_empty,  mutate_rank,
        mutate_types,  mutate_elements,  mutate_elements,  mutate_elements,  set_attribute,
        set_attribute, change_attribute, change_attribute, change_structure, change_operator,
        change_opset,  insert_node,      add_operand,      freeze_input};
    ProtobufCMessage *checked = NULL;
    Source source = source_of_memory(bytes, size);
    if (wire_decode(&mutator->region, &onnx__model_proto__descriptor, &source, &checked, NULL)) {
        return 0;
    }
    ProtobufCAllocator hooks = {allocate_in_region, leave_in_region, &mutator->region};
    mutator->model = onnx__model_proto__unpack(&hooks, size, bytes);
    if (!mutator->model || !mutator->model->graph) {
        return 0;
    }
    do {
        PICK(mutator, mutations)(mutator);
    } while (pick(mutator, 3) == 0);
    bool fits = onnx__model_proto__get_packed_size(mutator->model) <= capacity;
    return fits ? onnx__model_proto__pack(mutator->model, bytes) : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    Allocator allocator;
    allocator_initialize(&allocator, NULL, SIZE_MAX);
    Mutator mutator = {seed, {.allocator = &allocator}};
    size_t mutated = pick(&mutator, 16) ? mutate_model(&mutator, bytes, size, capacity) : 0;
    region_release(&mutator.region);
    return mutated ? mutated : LLVMFuzzerMutate(bytes, size, capacity);
}
