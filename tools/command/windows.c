/* The command's side of onnxrun_run_windows. */
#include "command/windows.h"

#include <inttypes.h>
#include <unistd.h>

enum { LEADING_AXES = 2, MOST_AXES = 3, BAR_WIDTH = 30 }; /* batch and channels lead */

static const double redraw_seconds = 0.1;

typedef struct Progress {
    double start, drawn; /* when the run began, and the bar was last drawn: 0 for never */
} Progress;

static void draw_progress(void *context, int64_t done, int64_t total) {
    static const char full[BAR_WIDTH + 1] = "##############################";
    Progress *progress = context;
    double now = clock_seconds();
    if (now - progress->drawn < redraw_seconds) {
        return;
    }
    progress->drawn = now;
    double share = (double)done / (double)total;
    int64_t left = (int64_t)((now - progress->start) * (1 / share - 1) + 0.5);
    fprintf(stderr, "\r[%-*.*s] %" PRId64 "/%" PRId64 " windows, %" PRId64 ":%02d left\033[K",
            BAR_WIDTH, (int)(share * BAR_WIDTH), full, done, total, left / 60, (int)(left % 60));
}

static int spatial_rank(const onnxrun_value *value) {
    int rank = value->kind == ONNXRUN_TENSOR ? value->rank - LEADING_AXES : 0;
    return rank < 0 ? 0 : rank < MOST_AXES ? rank : MOST_AXES;
}

const char *windows_advice(Scope *scope, const onnxrun_value *value, const onnxrun_port *port) {
    int first = value->rank - spatial_rank(value);
    bool differs = false;
    const char *sizes = "";
    for (int axis = 1; axis < value->rank && value->rank == port->rank; axis++) {
        int64_t size = port->shape[axis] < 0 ? value->shape[axis] : port->shape[axis];
        if (axis < first && size != value->shape[axis]) {
            return "";
        }
        differs |= size != value->shape[axis];
        sizes =
            axis < first ? "" : scope_format(scope, "%s%s%" PRId64, sizes, *sizes ? "x" : "", size);
    }
    return differs ? scope_format(scope, "; --window %s slides the model over it", sizes) : "";
}

/* --argmax alone is one window, as large as the input. */
static bool cover_input(Scope *scope, const Runner *runner, onnxrun_window_options *windows) {
    const onnxrun_value *input = runner->inputs;
    windows->rank = runner->input_count ? spatial_rank(input) : 0;
    for (int axis = 0; axis < windows->rank; axis++) {
        windows->shape[axis] = input->shape[input->rank - windows->rank + axis];
    }
    return windows->rank > 0 ||
           scope_fail(
               scope,
               "--argmax needs --window, or an input with a batch, channels and further axes");
}

static bool run_in_windows(Scope *scope, const Runner *runner) {
    onnxrun_window_options windows = *runner->windows;
    REQUIRE(windows.rank || cover_input(scope, runner, &windows));
    Progress progress = {clock_seconds()};
    windows.progress = isatty(STDERR_FILENO) ? draw_progress : NULL;
    windows.context = &progress;
    onnxrun_status status =
        onnxrun_run_windows(runner->session, runner->inputs, runner->input_count, &windows,
                            runner->outputs, runner->output_count, &scope->error);
    if (progress.drawn > 0) {
        fputs("\r\033[K", stderr);
    }
    return runner_check(scope, runner, status);
}

bool windows_run(Scope *scope, const Runner *runner) {
    const onnxrun_window_options *windows = runner->windows;
    if (windows->rank || windows->argmax ? run_in_windows(scope, runner)
                                         : runner_run(scope, runner)) {
        return true;
    }
    if (scope->error.status != ONNXRUN_OUT_OF_MEMORY || runner->input_count == 0 ||
        spatial_rank(runner->inputs) == 0) {
        return false;
    }
    return scope_fail(scope, "%s; %s", scope_format(scope, "%s", scope->error.message),
                      !windows->rank ? "--window runs the model on a part of the input at a time"
                      : !windows->argmax ? "a smaller --window, or --argmax, needs less"
                                         : "a smaller --window needs less");
}
