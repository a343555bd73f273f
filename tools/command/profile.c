/* Measures and reports the steps of a run. */
#include "command/profile.h"

#include <stdlib.h>
#include <string.h>

#include "command/files/staging.h"
#include "command/print.h"
#include "formats/text.h"

enum { MOST_RUNS = 201, MOST_SAMPLES = 1 << 22 };

bool profile_measure(Scope *scope, const Options *options, Runner runner, double seconds,
                     onnxrun_profile *profile) {
    onnxrun_session_options session_options = options->session;
    session_options.profile = true;
    REQUIRE(runner_start(scope, &session_options, &runner) && runner_run(scope, &runner));
    size_t count = onnxrun_session_profile(runner.session).step_count;
    size_t most_runs = count * MOST_RUNS > MOST_SAMPLES ? MOST_SAMPLES / count + 1 : MOST_RUNS;
    double *samples = scope_reserve(scope, count, most_runs * sizeof *samples);
    REQUIRE(samples);
    size_t runs = 0;
    double end = clock_seconds() + seconds;
    do {
        REQUIRE(seconds == 0 || runner_run(scope, &runner));
        *profile = onnxrun_session_profile(runner.session);
        if (profile->step_count != count) { /* the path depends on chance: show the last one */
            return true;
        }
        for (size_t step = 0; step < count; step++) {
            samples[step * most_runs + runs] = profile->steps[step].seconds;
        }
    } while (++runs < most_runs && clock_seconds() < end);
    onnxrun_step *steps = scope_allocate(scope, count, sizeof *steps);
    double elapsed = 0;
    for (size_t step = 0; step < count; step++) {
        steps[step] = profile->steps[step];
        steps[step].start_seconds = elapsed;
        steps[step].seconds = sort_for_median(samples + step * most_runs, runs);
        elapsed += steps[step].seconds;
    }
    profile->steps = steps;
    return true;
}

static double billions_per_second(double amount, const onnxrun_step *step) {
    return step->seconds > 0 ? 1e-9 * amount / step->seconds : 0;
}

static const char *kernel_of(const onnxrun_step *step) { return step->kernel ? step->kernel : ""; }

static int widen(int width, const char *text) {
    const size_t widest = 40;
    return strlen(text) > (size_t)width && strlen(text) <= widest ? (int)strlen(text) : width;
}

void profile_print(Scope *scope, const onnxrun_profile *profile) {
    double total = 0;
    int op_width = widen(0, "operators");
    int kernel_width = widen(0, "kernel");
    for (size_t index = 0; index < profile->step_count; index++) {
        total += profile->steps[index].seconds;
        op_width = widen(op_width, profile->steps[index].op);
        kernel_width = widen(kernel_width, kernel_of(&profile->steps[index]));
    }
    printf("\n%10s %6s %8s %7s  %-*s  %-*s  nodes\n", "ms", "share", "GFLOP/s", "GB/s", op_width,
           "operators", kernel_width, "kernel");
    for (size_t index = 0; index < profile->step_count; index++) {
        const onnxrun_step *step = &profile->steps[index];
        printf("%10.4f %5.1f%% %8.1f %7.1f  %-*s  %-*s  %s\n", 1e3 * step->seconds,
               total > 0 ? 100 * step->seconds / total : 0, billions_per_second(step->flops, step),
               billions_per_second(step->bytes, step), op_width, printable(scope, step->op),
               kernel_width, kernel_of(step), printable(scope, step->nodes));
    }
    printf("%10.4f in %zu steps, with %s planned for intermediate values\n", 1e3 * total,
           profile->step_count, bytes_text(scope, (double)profile->arena_bytes));
}

static json_t *step_as_json(Scope *scope, const onnxrun_step *step) {
    return json_pack("{so so ss sf sf sf sf sf}", "nodes", text_as_json(scope, step->nodes), "op",
                     text_as_json(scope, step->op), "kernel", kernel_of(step), "ms",
                     1e3 * step->seconds, "flops", step->flops, "bytes", step->bytes, "gflops",
                     billions_per_second(step->flops, step), "gbps",
                     billions_per_second(step->bytes, step));
}

void profile_add_to_json(Scope *scope, const onnxrun_profile *profile, json_t *object) {
    json_t *steps = json_array();
    for (size_t index = 0; index < profile->step_count; index++) {
        json_array_append_new(steps, step_as_json(scope, &profile->steps[index]));
    }
    json_object_set_new(object, "arena_bytes", json_integer((json_int_t)profile->arena_bytes));
    json_object_set_new(object, "steps", steps);
}

bool profile_write_trace(Scope *scope, const onnxrun_profile *profile, const char *path) {
    json_t *events = json_array();
    for (size_t index = 0; index < profile->step_count; index++) {
        const onnxrun_step *step = &profile->steps[index];
        json_array_append_new(
            events, json_pack("{so ss si si sf sf so}", "name", text_as_json(scope, step->op), "ph",
                              "X", "pid", 1, "tid", 1, "ts", 1e6 * step->start_seconds, "dur",
                              1e6 * step->seconds, "args", step_as_json(scope, step)));
    }
    json_t *trace = scope_adopt_json(scope, json_pack("{so}", "traceEvents", events));
    char *text = scope_adopt(scope, json_dumps(trace, JSON_ENSURE_ASCII), free);
    return text ? write_whole_file(scope, path, text) : scope_fail(scope, "out of memory");
}
