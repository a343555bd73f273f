/* onnxrun MODEL: runs once, then prints, saves or compares the outputs and any fetched values. */
#include "command/actions.h"
#include "command/compare.h"
#include "command/files/save.h"
#include "command/inputs/bind.h"
#include "command/inputs/inputs.h"
#include "command/print.h"
#include "command/windows.h"
#include "formats/text.h"

/* Every value that can be asked for: the outputs, then the results of the lowered nodes. */
typedef struct Catalogue {
    const onnxrun_graph *graph;
    Bindings values;
    NameTable *names;
} Catalogue;

static void add_value(Scope *scope, Catalogue *catalogue, const onnxrun_port *port) {
    Bindings *values = &catalogue->values;
    if (port->name[0] && name_table_get(catalogue->names, port->name) < 0) {
        name_table_set(catalogue->names, port->name, values->count);
        values->items = scope_grow(scope, values->items, values->count, sizeof(Binding));
        values->items[values->count++] = (Binding){port};
    }
}

static bool read_catalogue(Scope *scope, const Options *options, Catalogue *catalogue) {
    Runner described;
    REQUIRE(runner_describe(scope, options, &described));
    *catalogue = (Catalogue){.graph = onnxrun_model_graph(described.model),
                             .values.noun = "value",
                             .names = name_table_create(scope)};
    for (size_t index = 0; index < described.output_count; index++) {
        add_value(scope, catalogue, onnxrun_model_output(described.model, index));
    }
    catalogue->values.positional_count = catalogue->values.count;
    for (size_t index = 0; index < catalogue->graph->node_count; index++) {
        const onnxrun_node *node = &catalogue->graph->nodes[index];
        onnxrun_port *ports = scope_allocate(scope, node->output_count, sizeof *ports);
        for (size_t output = 0; output < node->output_count; output++) {
            ports[output].name = node->outputs[output];
            add_value(scope, catalogue, &ports[output]);
        }
    }
    return bind_files(scope, &options->expected, &catalogue->values);
}

static Words choose_extra_outputs(Scope *scope, const Options *options,
                                  const Catalogue *catalogue) {
    const Bindings *values = &catalogue->values;
    bool *is_taken = scope_allocate(scope, values->count, sizeof(bool));
    Words extra = {0};
    for (size_t index = 0; index < options->fetched.count; index++) {
        const char *name = options->fetched.items[index];
        int64_t place = name_table_get(catalogue->names, name);
        /* The library knows of inputs and weights too, and explains a name that is unknown. */
        if (place < 0 || ((size_t)place >= values->positional_count && !is_taken[place])) {
            words_add(scope, &extra, name);
        }
        if (place >= 0) {
            is_taken[place] = true;
        }
    }
    for (size_t index = values->positional_count; index < values->count; index++) {
        if (!is_taken[index] && (options->fetch_all || values->items[index].path)) {
            words_add(scope, &extra, values->items[index].port->name);
        }
    }
    return extra;
}

static void print_first_difference(Scope *scope, const onnxrun_graph *graph,
                                   const NameTable *differing) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const onnxrun_node *node = &graph->nodes[index];
        for (size_t output = 0; output < node->output_count; output++) {
            if (name_table_get(differing, node->outputs[output]) >= 0) {
                printf("The first node that differs is '%s' (%s), in '%s'.\n",
                       printable(scope, node->name), printable(scope, node->op),
                       printable(scope, node->outputs[output]));
                return;
            }
        }
    }
}

static bool compare_all(Scope *scope, const Options *options, const Runner *runner,
                        const Catalogue *catalogue) {
    Tolerance tolerance = tolerance_or(options->tolerance, TOLERANCE_OF_ONNX);
    NameTable *differing = name_table_create(scope);
    size_t compared = 0;
    size_t failed = 0;
    for (size_t index = 0; index < runner->output_count; index++) {
        const char *name = onnxrun_model_output(runner->model, index)->name;
        int64_t place = name_table_get(catalogue->names, name);
        if (place < 0 || !catalogue->values.items[place].path) {
            continue;
        }
        Array *expected = &catalogue->values.items[place].array;
        array_assume_type(expected, runner->outputs[index].type);
        bool matches = values_match(scope, &runner->outputs[index], &expected->value, tolerance);
        printf("%s: %s\n", printable(scope, name),
               matches ? "matches" : printable(scope, scope->error.message));
        if (!matches) {
            name_table_set(differing, name, failed++);
        }
        compared++;
    }
    print_first_difference(scope, catalogue->graph, differing);
    REQUIRE(compared > 0 || scope_fail(scope, "--expect gave nothing to compare with"));
    return failed == 0 || scope_fail(scope, "%zu of %zu values differ (rtol %g, atol %g)", failed,
                                     compared, tolerance.relative, tolerance.absolute);
}

bool action_run(Scope *scope, const Options *options) {
    onnxrun_model_options model_options = options->model;
    Catalogue catalogue = {0};
    if (options->fetch_all || options->fetched.count || options->expected.count) {
        REQUIRE(read_catalogue(scope, options, &catalogue));
        Words extra = choose_extra_outputs(scope, options, &catalogue);
        model_options.extra_outputs = extra.items;
        model_options.extra_output_count = extra.count;
    }
    Runner runner;
    const char *output_path = options->output_path;
    REQUIRE(runner_load(scope, options->model_path, &model_options, &runner));
    runner.windows = &options->windows;
    REQUIRE(!output_path || save_check_path(scope, &runner, output_path));
    REQUIRE(inputs_read(scope, &options->paths, &runner) && inputs_require_all(scope, &runner));
    REQUIRE(!output_path || save_check_geometry(scope, &runner, output_path));
    onnxrun_session_options session_options = options->session;
    session_options.runs_once = options->windows.rank == 0;
    REQUIRE(runner_start(scope, &session_options, &runner) && windows_run(scope, &runner));
    REQUIRE(!output_path || save_outputs(scope, &runner, output_path));
    if (options->expected.count) {
        return compare_all(scope, options, &runner, &catalogue);
    }
    for (size_t index = 0; !output_path && index < runner.output_count; index++) {
        print_value(scope, onnxrun_model_output(runner.model, index)->name, &runner.outputs[index]);
    }
    return true;
}
