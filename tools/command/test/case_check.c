/* Runs one test case. */
#include <string.h>
#include <unistd.h>

#include "command/compare.h"
#include "command/files/folders.h"
#include "command/inputs/bind.h"
#include "command/inputs/inputs.h"
#include "command/test/cases.h"

static bool read_tolerance(Scope *scope, const char *folder, Tolerance *tolerance) {
    const char *path = scope_format(scope, "%s/data.json", folder);
    *tolerance = TOLERANCE_OF_ONNX;
    if (access(path, F_OK) != 0) {
        return true;
    }
    json_error_t error;
    json_t *data = scope_adopt_json(scope, json_load_file(path, 0, &error));
    if (!data || json_unpack_ex(data, &error, 0, "{s?F s?F}", "rtol", &tolerance->relative, "atol",
                                &tolerance->absolute) != 0) {
        return scope_fail(scope, "data.json: %s", error.text);
    }
    return true;
}

static bool read_inputs(Scope *scope, const char *folder, Runner *runner) {
    Words paths;
    REQUIRE(list_folder(scope, folder, "input_*.pb", &paths));
    if (paths.count > runner->input_count) {
        return scope_fail(scope, "%zu input files for %zu inputs", paths.count,
                          runner->input_count);
    }
    memset(runner->inputs, 0, runner->input_count * sizeof *runner->inputs);
    for (size_t index = 0; index < paths.count; index++) {
        Array array;
        REQUIRE(read_array_file(scope, scope_format(scope, "%s/input_%zu.pb", folder, index),
                                onnxrun_model_input(runner->model, index), &array));
        runner->inputs[index] = array.value;
    }
    return inputs_require_all(scope, runner);
}

/* ONNX's runner allows bfloat16 two units in the last place, which its rtol is far under. */
static Tolerance tolerance_for(onnxrun_type type, Tolerance of_case) {
    if (type == ONNXRUN_BFLOAT16 && of_case.relative < 0x1p-6) {
        of_case.relative = 0x1p-6;
    }
    return of_case;
}

/* The tolerance that the user has `given` overrides that of the case. */
static bool check_data_set(Scope *scope, const char *folder, Runner *runner, Tolerance given,
                           Tolerance of_case) {
    Words paths;
    REQUIRE(read_inputs(scope, folder, runner) && runner_run(scope, runner));
    REQUIRE(list_folder(scope, folder, "output_*.pb", &paths));
    if (paths.count != runner->output_count) {
        return scope_fail(scope, "%zu output files for %zu outputs", paths.count,
                          runner->output_count);
    }
    for (size_t index = 0; index < paths.count; index++) {
        const onnxrun_port *port = onnxrun_model_output(runner->model, index);
        Array expected;
        REQUIRE(read_array_file(scope, scope_format(scope, "%s/output_%zu.pb", folder, index), port,
                                &expected));
        Tolerance tolerance = tolerance_or(given, tolerance_for(expected.value.type, of_case));
        REQUIRE(values_match(scope, &runner->outputs[index], &expected.value, tolerance) ||
                scope_blame(scope, "output '%s'", port->name));
    }
    return true;
}

bool case_check(Scope *scope, const Options *options, const Case *test) {
    Tolerance tolerance;
    REQUIRE(read_tolerance(scope, test->path, &tolerance));
    Tolerance given = tolerance_or(options->tolerance, test->tolerance);
    Runner runner;
    const char *model_path = scope_format(scope, "%s/model.onnx", test->path);
    if (!runner_load(scope, model_path, &options->model, &runner)) {
        const char *reason = scope_format(scope, "%s", scope->error.message);
        size_t folder = strlen(test->path) + 1; /* left out, as the report names the case */
        return scope_fail(scope, "%s", reason + (strncmp(reason, model_path, folder) ? 0 : folder));
    }
    runner.path = "model.onnx";
    Words data_sets;
    REQUIRE(runner_start(scope, &options->session, &runner));
    REQUIRE(list_folder(scope, test->path, "test_data_set_*", &data_sets));
    for (size_t index = 0; index < data_sets.count; index++) {
        const char *folder = data_sets.items[index];
        if (!check_data_set(scope, folder, &runner, given, tolerance)) {
            return data_sets.count > 1 && scope_blame(scope, "%s", strrchr(folder, '/') + 1);
        }
    }
    return data_sets.count > 0 || scope_fail(scope, "there is no test_data_set_* folder");
}
