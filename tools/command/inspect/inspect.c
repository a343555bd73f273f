/* onnxrun inspect: gathers the facts about a model. */
#include "command/inspect/inspect.h"

#include "command/actions.h"
#include "command/inputs/inputs.h"
#include "command/print.h"
#include "command/profile.h"
#include "formats/text.h"

static void tally(json_t *counts, const char *name) {
    json_int_t count = json_integer_value(json_object_get(counts, name));
    json_object_set_new(counts, name, json_integer(count + 1));
}

static void count_operators(Scope *scope, const onnxrun_graph *graph, Inspection *inspection) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const onnxrun_node *node = &graph->nodes[index];
        tally(inspection->operators, printable(scope, node->op));
        if (!node->supported) {
            const char *name =
                scope_format(scope, "%s%s%s", node->domain, node->domain[0] ? "." : "", node->op);
            tally(inspection->unsupported, printable(scope, name));
        }
        for (size_t subgraph = 0; subgraph < node->subgraph_count; subgraph++) {
            count_operators(scope, &node->subgraphs[subgraph], inspection);
        }
    }
}

static bool load_with_inputs(Scope *scope, const Options *options, Runner *runner) {
    return runner_load(scope, options->model_path, &options->model, runner) &&
           inputs_read(scope, &options->paths, runner) &&
           inputs_invent(scope, options, !options->plan, runner);
}

/* A model that cannot be planned is still worth looking at, so the cause takes the figure's place.
 */
static const char *describe_memory(Scope *scope, const Options *options) {
    Runner runner;
    onnxrun_plan plan;
    if (!load_with_inputs(scope, options, &runner) ||
        !runner_start(scope, &options->session, &runner) ||
        onnxrun_session_plan(runner.session, runner.inputs, runner.input_count, &plan,
                             &scope->error) != ONNXRUN_OK) {
        return scope_format(scope, "unknown: %s", scope->error.message);
    }
    return scope_format(
        scope, "%s for intermediate values%s", bytes_text(scope, (double)plan.arena_bytes),
        plan.complete ? "" : ", as far as shapes are known before a run; see --plan");
}

bool action_inspect(Scope *scope, const Options *options) {
    Inspection inspection = {.operators = scope_adopt_json(scope, json_object()),
                             .unsupported = scope_adopt_json(scope, json_object())};
    REQUIRE(runner_describe(scope, options, &inspection.described));
    inspection.graph = onnxrun_model_graph(inspection.described.model);
    count_operators(scope, inspection.graph, &inspection);
    onnxrun_profile plan = {0};
    if (options->plan) {
        Runner runner;
        REQUIRE(load_with_inputs(scope, options, &runner));
        REQUIRE(profile_measure(scope, options, runner, 0, &plan));
        inspection.plan = &plan;
    } else if (!options->json && !options->dot && json_object_size(inspection.unsupported) == 0) {
        inspection.memory = describe_memory(scope, options);
    }
    if (options->json) {
        return inspect_as_json(scope, &inspection);
    }
    (options->dot ? inspect_as_dot : inspect_as_text)(scope, &inspection);
    return true;
}
