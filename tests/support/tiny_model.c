/* Builds a ModelProto from text, and loads it. */
#include "support/tiny_model.h"

#include <stdio.h>
#include <string.h>

#include "onnx/onnx-ml.pb-c.h"
#include "support/testing.h"

enum { MAX_ITEMS = 16, MAX_TEXT = 512, OPSET = 23 };

typedef struct Words {
    size_t count;
    char *items[MAX_ITEMS];
} Words;

static Words split(char *text, const char *separators) {
    Words words = {0};
    char *rest = NULL;
    for (char *word = strtok_r(text, separators, &rest); word;
         word = strtok_r(NULL, separators, &rest)) {
        assert_true(words.count < MAX_ITEMS);
        words.items[words.count++] = word;
    }
    return words;
}

typedef struct Ports {
    char text[MAX_TEXT];
    Onnx__ValueInfoProto infos[MAX_ITEMS];
    Onnx__ValueInfoProto *pointers[MAX_ITEMS];
} Ports;

static size_t fill_ports(Ports *ports, const char *text, Onnx__TypeProto *type) {
    snprintf(ports->text, sizeof ports->text, "%s", text);
    Words names = split(ports->text, " ");
    for (size_t index = 0; index < names.count; index++) {
        ports->pointers[index] = &ports->infos[index];
        onnx__value_info_proto__init(&ports->infos[index]);
        ports->infos[index].name = names.items[index];
        ports->infos[index].type = type;
    }
    return names.count;
}

typedef struct Nodes {
    char text[MAX_TEXT];
    Words reads[MAX_ITEMS], writes[MAX_ITEMS];
    Onnx__NodeProto nodes[MAX_ITEMS];
    Onnx__NodeProto *pointers[MAX_ITEMS];
} Nodes;

static size_t fill_nodes(Nodes *list, const char *text) {
    snprintf(list->text, sizeof list->text, "%s", text);
    Words lines = split(list->text, ";");
    for (size_t index = 0; index < lines.count; index++) {
        Words sides = split(lines.items[index], ">");
        list->reads[index] = split(sides.items[0], " ");
        list->writes[index] = split(sides.items[1], " ");
        Onnx__NodeProto *node = list->pointers[index] = &list->nodes[index];
        onnx__node_proto__init(node);
        node->op_type = list->reads[index].items[0];
        node->n_input = list->reads[index].count - 1;
        node->input = list->reads[index].items + 1;
        node->n_output = list->writes[index].count;
        node->output = list->writes[index].items;
    }
    return lines.count;
}

onnxrun_model *tiny_model(const char *inputs, const char *nodes, const char *outputs,
                          const onnxrun_model_options *options) {
    Onnx__TypeProto__Tensor floats = ONNX__TYPE_PROTO__TENSOR__INIT;
    floats.has_elem_type = true;
    floats.elem_type = ONNXRUN_FLOAT32;
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = &floats;

    Ports input_ports;
    Ports output_ports;
    Nodes list;
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.n_input = fill_ports(&input_ports, inputs, &type);
    graph.input = input_ports.pointers;
    graph.n_output = fill_ports(&output_ports, outputs, NULL);
    graph.output = output_ports.pointers;
    graph.n_node = fill_nodes(&list, nodes);
    graph.node = list.pointers;

    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.has_version = true;
    opset.version = OPSET;
    Onnx__ModelProto proto = ONNX__MODEL_PROTO__INIT;
    proto.has_ir_version = true;
    proto.ir_version = 8;
    proto.n_opset_import = 1;
    proto.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};
    proto.graph = &graph;

    uint8_t bytes[8 * MAX_TEXT];
    assert_true(onnx__model_proto__get_packed_size(&proto) <= sizeof bytes);
    size_t size = onnx__model_proto__pack(&proto, bytes);
    onnxrun_model *model = NULL;
    onnxrun_error error;
    if (onnxrun_model_load_memory(bytes, size, options, &model, &error) != ONNXRUN_OK) {
        fail_msg("%s", error.message);
    }
    return model;
}
