/* A model for reading: its nodes, and then the summary, which thus stays on the screen. */
#include <inttypes.h>

#include "command/inspect/inspect.h"
#include "command/print.h"
#include "command/profile.h"
#include "formats/text.h"

static void print_names(Scope *scope, const char *const *names, size_t count) {
    for (size_t index = 0; index < count; index++) {
        printf("%s%s", index ? ", " : "", names[index][0] ? printable(scope, names[index]) : "_");
    }
}

static void print_nodes(Scope *scope, const onnxrun_graph *graph, int indent) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const onnxrun_node *node = &graph->nodes[index];
        printf("%*s%s: ", indent, "", printable(scope, node->name));
        print_names(scope, node->outputs, node->output_count);
        printf(" = %s(", printable(scope, node->op));
        print_names(scope, node->inputs, node->input_count);
        puts(node->supported ? ")" : ")  <- unsupported");
        for (size_t subgraph = 0; subgraph < node->subgraph_count; subgraph++) {
            printf("%*s%s:\n", indent + 2, "", printable(scope, node->subgraphs[subgraph].name));
            print_nodes(scope, &node->subgraphs[subgraph], indent + 4);
        }
    }
}

static void print_ports(Scope *scope, const char *title, const onnxrun_model *model,
                        const onnxrun_port *(*port_at)(const onnxrun_model *, size_t)) {
    printf("%s:\n", title);
    const onnxrun_port *port = NULL;
    for (size_t index = 0; (port = port_at(model, index)); index++) {
        printf("  %s: %s%s\n", printable(scope, port->name),
               printable(scope, describe_port(scope, port)),
               port->has_default ? ", with a default" : "");
    }
}

static void print_counts(const char *title, json_t *counts) {
    printf("%s:%s", title, json_object_size(counts) ? "" : " none");
    const char *separator = " ";
    for (void *entry = json_object_iter(counts); entry;
         entry = json_object_iter_next(counts, entry)) {
        printf("%s%s x%lld", separator, json_object_iter_key(entry),
               (long long)json_integer_value(json_object_iter_value(entry)));
        separator = ", ";
    }
    putchar('\n');
}

void inspect_as_text(Scope *scope, const Inspection *inspection) {
    const onnxrun_graph *graph = inspection->graph;
    puts("Nodes, as lowered:");
    print_nodes(scope, graph, 2);
    print_ports(scope, "Inputs", inspection->described.model, onnxrun_model_input);
    print_ports(scope, "Outputs", inspection->described.model, onnxrun_model_output);
    print_counts("Operators", inspection->operators);
    print_counts("Unsupported", inspection->unsupported);
    printf("Parameters: %" PRIu64 " in %s\n", graph->parameter_count,
           bytes_text(scope, (double)graph->parameter_bytes));
    if (inspection->memory) {
        printf("Planned memory: %s\n", printable(scope, inspection->memory));
    }
    if (inspection->plan) {
        profile_print(scope, inspection->plan);
    }
}
