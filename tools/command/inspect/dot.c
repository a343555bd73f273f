/* A model for Graphviz. Shapes are numbered, so that names appear only in labels; weights are left
 * out, since they would double the picture. */
#include "command/inspect/inspect.h"
#include "formats/array.h"
#include "formats/text.h"

typedef struct Drawing {
    Scope *scope;
    NameTable *producers; /* the shape that each value comes from */
    size_t shape_count;
} Drawing;

static size_t draw_shape(Drawing *drawing, const char *title, const char *detail,
                         const char *style) {
    printf("  n%zu [label=\"%s\\n%s\"%s];\n", drawing->shape_count,
           text_for(drawing->scope, title, MEDIUM_DOT),
           text_for(drawing->scope, detail, MEDIUM_DOT), style);
    return drawing->shape_count++;
}

static void draw_edge(const Drawing *drawing, const char *value, size_t consumer) {
    int64_t producer = value[0] ? name_table_get(drawing->producers, value) : -1;
    if (producer >= 0) {
        printf("  n%zu -> n%zu [label=\" %s\"];\n", (size_t)producer, consumer,
               text_for(drawing->scope, value, MEDIUM_DOT));
    }
}

static void draw_nodes(Drawing *drawing, const onnxrun_graph *graph) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const onnxrun_node *node = &graph->nodes[index];
        size_t shape =
            draw_shape(drawing, node->op, node->name, node->supported ? "" : ", color=red");
        for (size_t input = 0; input < node->input_count; input++) {
            draw_edge(drawing, node->inputs[input], shape);
        }
        for (size_t subgraph = 0; subgraph < node->subgraph_count; subgraph++) {
            const onnxrun_graph *body = &node->subgraphs[subgraph];
            size_t first = drawing->shape_count;
            draw_nodes(drawing, body);
            /* Drawn afterwards, or edges from outside would pull their ends into the frame. */
            printf("  subgraph cluster_%zu_%zu { label=\"%s\";", shape, subgraph,
                   text_for(drawing->scope, body->name, MEDIUM_DOT));
            for (size_t member = first; member < drawing->shape_count; member++) {
                printf(" n%zu;", member);
            }
            puts(" }");
            if (first < drawing->shape_count) {
                printf("  n%zu -> n%zu [style=dashed];\n", shape, first);
            }
        }
        for (size_t output = 0; output < node->output_count; output++) {
            name_table_set(drawing->producers, node->outputs[output], shape);
        }
    }
}

static size_t draw_port(Drawing *drawing, const onnxrun_port *port) {
    return draw_shape(drawing, port->name, describe_port(drawing->scope, port), ", shape=ellipse");
}

void inspect_as_dot(Scope *scope, const Inspection *inspection) {
    const Runner *described = &inspection->described;
    Drawing drawing = {scope, name_table_create(scope)};
    puts("digraph model {\n  node [shape=box];");
    for (size_t index = 0; index < described->required_count; index++) {
        const onnxrun_port *port = onnxrun_model_input(described->model, index);
        name_table_set(drawing.producers, port->name, draw_port(&drawing, port));
    }
    draw_nodes(&drawing, inspection->graph);
    for (size_t index = 0; index < described->output_count; index++) {
        const onnxrun_port *port = onnxrun_model_output(described->model, index);
        draw_edge(&drawing, port->name, draw_port(&drawing, port));
    }
    puts("}");
}
