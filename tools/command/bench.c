/* onnxrun bench: times loading, the first run, and then the public run call over and over. */
#include <math.h>

#include "command/actions.h"
#include "command/inputs/inputs.h"
#include "command/print.h"
#include "command/profile.h"

/* Faster runs are timed in batches of this length, so that reading the clock does not count. */
static const double shortest_sample = 10e-6;

typedef struct Timing {
    double load, first, median, least;
    size_t runs;
} Timing;

static bool time_runs(Scope *scope, const Runner *runner, size_t count, double *seconds) {
    double start = clock_seconds();
    for (size_t run = 0; run < count; run++) {
        REQUIRE(runner_run(scope, runner));
    }
    *seconds = clock_seconds() - start;
    return true;
}

static bool time_repeatedly(Scope *scope, const Runner *runner, double duration, Timing *timing) {
    double shortest = fmax(shortest_sample, duration * 1e-5); /* which bounds the samples' memory */
    double end = clock_seconds() + duration;
    double *samples = NULL;
    size_t count = 0;
    size_t batch = 1;
    do {
        double seconds = 0;
        REQUIRE(time_runs(scope, runner, batch, &seconds));
        samples = scope_grow(scope, samples, count, sizeof *samples);
        samples[count++] = seconds / (double)batch;
        timing->runs += batch;
        batch *= seconds < shortest ? 2 : 1;
    } while (clock_seconds() < end);
    timing->median = sort_for_median(samples, count);
    timing->least = samples[0];
    return true;
}

static bool report(Scope *scope, const Options *options, const Timing *timing,
                   const onnxrun_profile *profile) {
    if (options->json) {
        json_t *object = json_pack("{sf sf sf sf sI}", "load_ms", 1e3 * timing->load, "first_ms",
                                   1e3 * timing->first, "median_ms", 1e3 * timing->median, "min_ms",
                                   1e3 * timing->least, "runs", (json_int_t)timing->runs);
        if (options->profile) {
            profile_add_to_json(scope, profile, object);
        }
        return print_json(scope, object);
    }
    printf("load    %.5g ms\nfirst   %.5g ms\nmedian  %.5g ms\nmin     %.5g ms\nruns    %zu\n",
           1e3 * timing->load, 1e3 * timing->first, 1e3 * timing->median, 1e3 * timing->least,
           timing->runs);
    if (options->profile) {
        profile_print(scope, profile);
    }
    return true;
}

bool action_bench(Scope *scope, const Options *options) {
    Runner runner;
    double start = clock_seconds();
    REQUIRE(runner_load(scope, options->model_path, &options->model, &runner));
    REQUIRE(runner_start(scope, &options->session, &runner));
    Timing timing = {.load = clock_seconds() - start};
    REQUIRE(inputs_read(scope, &options->paths, &runner) &&
            inputs_invent(scope, options, false, &runner));
    REQUIRE(time_runs(scope, &runner, 1, &timing.first));

    bool profiles = options->profile || options->trace_path;
    double duration = profiles ? options->seconds / 2 : options->seconds;
    REQUIRE(time_repeatedly(scope, &runner, duration, &timing));
    onnxrun_profile profile = {0};
    if (profiles) {
        onnxrun_session_trim(runner.session);
        REQUIRE(profile_measure(scope, options, runner, duration, &profile));
    }
    REQUIRE(!options->trace_path || profile_write_trace(scope, &profile, options->trace_path));
    return report(scope, options, &timing, &profile);
}
