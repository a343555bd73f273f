/* A run: from names and OrtValues to onnxrun's arrays, and back without a copy of the numbers. */
#include <inttypes.h>
#include <stdio.h>

#include "session.h"
#include "value.h"

typedef struct Request {
    OrtSession *session;
    const OrtRunOptions *options;
    const char *const *input_names;
    const OrtValue *const *inputs;
    size_t input_count;
    const char *const *output_names;
    size_t output_count;
    OrtValue **outputs;
    RunAsyncCallbackFn callback;
    void *context;
} Request;

/* An output that the request names, and the value that was made for it, if the program gave none.
 */
typedef struct Result {
    size_t port;
    OrtValue *value;
} Result;

static OrtStatus *bind_inputs(const Request *request, Runner *runner) {
    memset(runner->inputs, 0, request->session->input_count * sizeof *runner->inputs);
    for (size_t index = 0; index < request->input_count; index++) {
        size_t port = 0;
        TRY(session_find_input(request->session, request->input_names[index], &port));
        if (!request->inputs[index]) {
            return fail(ORT_INVALID_ARGUMENT, "input '%.200s' is NULL",
                        request->input_names[index]);
        }
        runner->inputs[port] = request->inputs[index]->view;
    }
    return NULL;
}

static OrtStatus *bind_outputs(const Request *request, Runner *runner, Result *results) {
    size_t count = request->session->output_count;
    memset(runner->buffers, 0, count * sizeof *runner->buffers);
    memset(runner->wanted, 0, count * sizeof *runner->wanted);
    for (size_t index = 0; index < request->output_count; index++) {
        TRY(session_find_output(request->session, request->output_names[index],
                                &results[index].port));
        size_t port = results[index].port;
        const OrtValue *given = request->outputs[index];
        if (given && holds_numbers(&given->view) && !runner->wanted[port]) {
            runner->buffers[port] = (onnxrun_buffer){(void *)given->view.data, value_bytes(given)};
        }
        runner->wanted[port] = true;
    }
    return NULL;
}

typedef struct Description {
    char text[200];
} Description;

static Description describe(const onnxrun_value *view) {
    Description result;
    size_t size = sizeof result.text;
    size_t length = snprintf(result.text, size, "%s [", onnxrun_type_name(view->type));
    for (int axis = 0; axis < view->rank && length < size; axis++) {
        length += snprintf(result.text + length, size - length, "%s%" PRId64, axis ? ", " : "",
                           view->shape[axis]);
    }
    return result;
}

static OrtStatus *fill_given(OrtValue *given, const onnxrun_value *output, const char *name) {
    if (output->kind != ONNXRUN_TENSOR || given->view.kind != ONNXRUN_TENSOR) {
        return fail(ORT_INVALID_ARGUMENT, "output '%.200s': only a tensor can be given in advance",
                    name);
    }
    bool fits = given->view.type == output->type && given->view.rank == output->rank;
    for (int axis = 0; fits && axis < output->rank; axis++) {
        fits = given->shape[axis] == output->shape[axis];
    }
    if (!fits) {
        return fail(ORT_INVALID_ARGUMENT, "output '%.200s' is %s], but its tensor is %s]", name,
                    describe(output).text, describe(&given->view).text);
    }
    return value_assign(given, output);
}

/* Only the first value that is made for an output takes its memory over. */
static OrtStatus *take_output(Runner *runner, size_t port, OrtValue **value) {
    const onnxrun_value *output = &runner->outputs[port];
    if (!holds_numbers(output) || runner->buffers[port].data || !runner->wanted[port]) {
        return value_copy(output, &default_allocator, value);
    }
    TRY(value_create(output, value));
    (*value)->view.data = output->data;
    (*value)->kept = onnxrun_output_keep(runner->session, port);
    runner->wanted[port] = false;
    return NULL;
}

static OrtStatus *run_with(const Request *request, Runner *runner, Result *results) {
    const OrtSession *session = request->session;
    TRY(bind_inputs(request, runner));
    TRY(bind_outputs(request, runner, results));
    TRY(run_options_enter(request->options, runner));
    onnxrun_error error;
    bool failed = onnxrun_session_select_outputs(runner->session, runner->wanted,
                                                 session->output_count, &error) ||
                  onnxrun_run_into(runner->session, runner->inputs, session->input_count,
                                   runner->buffers, runner->outputs, session->output_count, &error);
    run_options_leave(request->options, runner);
    TRY(failed ? fail_with(&error) : NULL);
    for (size_t index = 0; index < request->output_count; index++) {
        size_t port = results[index].port;
        TRY(request->outputs[index] ? fill_given(request->outputs[index], &runner->outputs[port],
                                                 request->output_names[index])
                                    : take_output(runner, port, &results[index].value));
    }
    return NULL;
}

/* After a failure, the program's array of outputs is as it was. */
static OrtStatus *serve(const Request *request) {
    if (request->output_count == 0) {
        return fail(ORT_INVALID_ARGUMENT, "a run must ask for at least one output");
    }
    Result *results = calloc(request->output_count, sizeof *results);
    TRY(check_allocated(results));
    Runner *runner = NULL;
    OrtStatus *status = session_take_runner(request->session, &runner);
    if (!status) {
        status = run_with(request, runner, results);
        session_return_runner(request->session, runner);
    }
    for (size_t index = 0; index < request->output_count; index++) {
        if (status) {
            value_release(results[index].value);
        } else if (results[index].value) {
            request->outputs[index] = results[index].value;
        }
    }
    free(results);
    return status;
}

OrtStatus *session_run(OrtSession *session, const OrtRunOptions *options,
                       const char *const *input_names, const OrtValue *const *inputs,
                       size_t input_count, const char *const *output_names, size_t output_count,
                       OrtValue **outputs) {
    return serve(&(Request){session, options, input_names, inputs, input_count, output_names,
                            output_count, outputs});
}

static void *serve_and_call_back(void *context) {
    Request request = *(Request *)context;
    free(context);
    OrtStatus *status = serve(&request);
    /* The program may exit as soon as it is called, so nothing is left for afterwards. */
    session_release(request.session);
    request.callback(request.context, request.outputs, status ? 0 : request.output_count, status);
    return NULL;
}

/* As in ONNX Runtime, the arrays and the options must last until the callback. */
static OrtStatus *run_later(OrtSession *session, const OrtRunOptions *options,
                            const char *const *input_names, const OrtValue *const *inputs,
                            size_t input_count, const char *const *output_names,
                            size_t output_count, OrtValue **outputs, RunAsyncCallbackFn callback,
                            void *context) {
    Request *request = malloc(sizeof *request);
    TRY(check_allocated(request));
    *request = (Request){session_retain(session),
                         options,
                         input_names,
                         inputs,
                         input_count,
                         output_names,
                         output_count,
                         outputs,
                         callback,
                         context};
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve_and_call_back, request) != 0) {
        session_release(session);
        free(request);
        return fail(ORT_FAIL, "no thread could be started for the run");
    }
    pthread_detach(thread);
    return NULL;
}

const Row run_rows[] = {
    ROW(Run, session_run),
    ROW(RunAsync, run_later),
    {0},
};
