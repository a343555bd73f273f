/* Matches nodes with operator records. */
#include <string.h>

#include "exec/load/model.h"
#include "runtime/signature.h"

/* More names than this would not fit in a message. */
enum { MAX_LISTED = 100 };

typedef struct Missing {
    int count;
    const Node *nodes[MAX_LISTED];
} Missing;

static void note_missing(Missing *missing, const Node *node) {
    for (int index = 0; index < missing->count; index++) {
        const Node *listed = missing->nodes[index];
        if (strcmp(listed->type, node->type) == 0 && strcmp(listed->domain, node->domain) == 0) {
            return;
        }
    }
    if (missing->count < MAX_LISTED) {
        missing->nodes[missing->count++] = node;
    }
}

static Status refuse_missing(const Missing *missing, Error *error) {
    /* With many operators, their names matter more than where they occur. */
    bool name_nodes = missing->count <= 12;
    error_set(error, ONNXRUN_UNSUPPORTED, "unsupported operator%s:", missing->count > 1 ? "s" : "");
    for (int index = 0; index < missing->count; index++) {
        const Node *node = missing->nodes[index];
        error_append(error, "%s %.40s%s%.60s", index ? "," : "", node->domain,
                     *node->domain ? "." : "", node->type);
        if (name_nodes) {
            error_append(error, " (node '%.60s')", node->origin.name);
        }
    }
    return ONNXRUN_UNSUPPORTED;
}

const Operator *model_find_built_in_operator(const Node *node) {
    const Operator *op = operator_find(node->domain, node->type);
    bool is_from_file = strcmp(node->type, node->origin.type) == 0;
    return op && op->flags & OPERATOR_INTERNAL && is_from_file ? NULL : op;
}

void model_bind_node(Node *node) {
    node->op = model_find_built_in_operator(node);
    if (node->op) {
        signature_infer_types(node);
    }
}

Status model_bind_operators(Model *model) {
    Error *error = model->store.error;
    Missing missing = {0};
    Status status = ONNXRUN_OK;
    for (int number = 0; number < model->store.graph_count; number++) {
        const Graph *graph = model->graphs[number];
        for (int index = 0; graph && index < graph->node_count; index++) {
            Node *node = graph->nodes[index];
            const Operator *custom = model_find_custom_operator(model, node);
            node->op = custom ? custom : model_find_built_in_operator(node);
            if (!node->op) {
                note_missing(&missing, node);
            } else if (!custom && status == ONNXRUN_OK) {
                status = node_blame(node, signature_check_node(node, error), error);
            }
        }
    }
    return missing.count ? refuse_missing(&missing, error) : status;
}

bool onnxrun_operator_at(size_t index, onnxrun_operator *entry) {
    const Operator *op = NULL;
    for (size_t position = 0; (op = operator_at(position)); position++) {
        if (!(op->flags & OPERATOR_INTERNAL) && index-- == 0) {
            const char *domain = op->domain ? op->domain : "";
            *entry = (onnxrun_operator){.domain = domain,
                                        .name = op->name,
                                        .first_opset = op->since,
                                        .last_opset = parser_newest_opset(domain),
                                        .types = op->types[0] ? op->types[0] : TYPES_ALL};
            return true;
        }
    }
    return parser_lowered_operator_at(index, entry);
}
