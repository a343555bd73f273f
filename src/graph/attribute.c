/* Reads and edits the attributes of a node. */
#include <string.h>

#include "graph/graph.h"

static int attribute_position(const Node *node, const char *name) {
    for (int index = 0; index < node->attribute_count; index++) {
        const char *own = node->attributes[index].name;
        if (*own == *name && strcmp(own, name) == 0) {
            return index;
        }
    }
    return -1;
}

const Attribute *attribute_find(const Node *node, const char *name) {
    int position = attribute_position(node, name);
    return position < 0 ? NULL : &node->attributes[position];
}

Attribute attribute_get(const Node *node, const char *name, AttributeKind kind) {
    const Attribute *found = attribute_find(node, name);
    return found && found->kind == kind ? *found : (Attribute){.name = name, .kind = kind};
}

int64_t attribute_int(const Node *node, const char *name, int64_t fallback) {
    Attribute attribute = attribute_get(node, name, ATTRIBUTE_INT);
    return attribute.count ? attribute.ints[0] : fallback;
}

float attribute_float(const Node *node, const char *name, float fallback) {
    Attribute attribute = attribute_get(node, name, ATTRIBUTE_FLOAT);
    return attribute.count ? attribute.floats[0] : fallback;
}

const char *attribute_text(const Node *node, const char *name, const char *fallback) {
    Attribute attribute = attribute_get(node, name, ATTRIBUTE_STRING);
    return attribute.count ? attribute.strings[0].bytes : fallback;
}

DataType attribute_type(const Node *node, const char *name, DataType fallback) {
    int64_t number = attribute_int(node, name, 0);
    return number == 0                         ? fallback
           : number > 0 && number < TYPE_COUNT ? (DataType)number
                                               : ONNXRUN_UNDEFINED;
}

Status node_set_attribute(Store *store, Node *node, Attribute attribute) {
    int position = attribute_position(node, attribute.name);
    if (position < 0) {
        Attribute *grown =
            region_grow(&store->region, node->attributes, node->attribute_count, sizeof *grown);
        if (!grown) {
            return error_out_of_memory(store->error);
        }
        node->attributes = grown;
        position = node->attribute_count++;
    }
    node->attributes[position] = attribute;
    return ONNXRUN_OK;
}

void node_remove_attribute(Node *node, const char *name) {
    int position = attribute_position(node, name);
    if (position >= 0) {
        node->attributes[position] = node->attributes[--node->attribute_count];
    }
}
