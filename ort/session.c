/* Loading a model, and the runners that serve its runs. */
#include "session.h"

#include <errno.h>
#include <unistd.h>

typedef const onnxrun_port *PortAt(const onnxrun_model *model, size_t index);

static int compare_names(const void *one, const void *other) {
    return strcmp(((const Named *)one)->name, ((const Named *)other)->name);
}

static OrtStatus *sort_ports(const onnxrun_model *model, PortAt *port_at, size_t count,
                             Named **sorted) {
    TRY(check_allocated(*sorted = calloc(count + 1, sizeof **sorted)));
    for (size_t index = 0; index < count; index++) {
        (*sorted)[index] = (Named){port_at(model, index)->name, index};
    }
    qsort(*sorted, count, sizeof **sorted, compare_names);
    return NULL;
}

static OrtStatus *find_port(const Named *sorted, size_t count, const char *side, const char *name,
                            size_t *index) {
    Named key = {name ? name : ""};
    const Named *found = bsearch(&key, sorted, count, sizeof key, compare_names);
    if (!found) {
        return fail(ORT_INVALID_ARGUMENT, "the model has no %s '%.200s'", side, key.name);
    }
    *index = found->index;
    return NULL;
}

OrtStatus *session_find_input(const OrtSession *session, const char *name, size_t *index) {
    return find_port(session->inputs, session->input_count, "input", name, index);
}

OrtStatus *session_find_output(const OrtSession *session, const char *name, size_t *index) {
    return find_port(session->outputs, session->output_count, "output", name, index);
}

static void release_runner(Runner *runner) {
    onnxrun_session_release(runner->session);
    free(runner->inputs);
    free(runner->outputs);
    free(runner->buffers);
    free(runner->wanted);
    free(runner);
}

static OrtStatus *create_runner(const OrtSession *session, Runner **result) {
    Runner *runner = calloc(1, sizeof *runner);
    TRY(check_allocated(runner));
    runner->inputs = calloc(session->input_count + 1, sizeof *runner->inputs);
    runner->outputs = calloc(session->output_count + 1, sizeof *runner->outputs);
    runner->buffers = calloc(session->output_count + 1, sizeof *runner->buffers);
    runner->wanted = calloc(session->output_count + 1, sizeof *runner->wanted);
    onnxrun_error error = {ONNXRUN_OUT_OF_MEMORY, "out of memory"};
    if (!runner->inputs || !runner->outputs || !runner->buffers || !runner->wanted ||
        onnxrun_session_create(session->model, &session->options, &runner->session, &error)) {
        release_runner(runner);
        return fail_with(&error);
    }
    *result = runner;
    return NULL;
}

OrtStatus *session_take_runner(OrtSession *session, Runner **runner) {
    pthread_mutex_lock(&session->lock);
    *runner = session->idle;
    session->idle = *runner ? (*runner)->next : NULL;
    pthread_mutex_unlock(&session->lock);
    return *runner ? NULL : create_runner(session, runner);
}

void session_return_runner(OrtSession *session, Runner *runner) {
    pthread_mutex_lock(&session->lock);
    runner->next = session->idle;
    session->idle = runner;
    pthread_mutex_unlock(&session->lock);
}

OrtSession *session_retain(OrtSession *session) {
    atomic_fetch_add(&session->references, 1);
    return session;
}

void session_release(OrtSession *session) {
    if (!session || atomic_fetch_sub(&session->references, 1) > 1) {
        return;
    }
    while (session->idle) {
        Runner *runner = session->idle;
        session->idle = runner->next;
        release_runner(runner);
    }
    onnxrun_thread_pool_release(session->own_pool);
    onnxrun_model_release(session->model);
    free(session->inputs);
    free(session->outputs);
    free(session);
}

/* From `path`, or else from `bytes`. */
static OrtStatus *load(const char *path, const void *bytes, size_t size,
                       const OrtSessionOptions *given, onnxrun_model **model) {
    onnxrun_model_options options = {
        .size = sizeof options,
        .external_data_folder = pairs_find(&given->configuration,
                                           "session.model_external_initializers_file_folder_path"),
        .dimensions = given->dimensions,
        .dimension_count = given->dimension_count,
        .threads = given->threads > 0 ? given->threads : 0};
    onnxrun_error error;
    if (!path) {
        return onnxrun_model_load_memory(bytes, size, &options, model, &error) ? fail_with(&error)
                                                                               : NULL;
    }
    if (onnxrun_model_load(path, &options, model, &error) == ONNXRUN_OK) {
        return NULL;
    }
    bool is_missing = access(path, F_OK) != 0 && errno == ENOENT;
    return is_missing ? fail(ORT_NO_SUCHFILE, "%s", error.message) : fail_with(&error);
}

/* The environment's pool outlives the environment, because the first runner holds on to it. */
static OrtStatus *choose_pool(OrtSession *session, const OrtEnv *environment,
                              const OrtSessionOptions *options) {
    bool shares = options->uses_environment_threads && environment && environment->pool;
    TRY(shares ? NULL : create_pool(options->threads, &session->own_pool));
    session->options.thread_pool = shares ? environment->pool : session->own_pool;
    return NULL;
}

static OrtStatus *open_session(OrtSession *session) {
    const onnxrun_model *model = session->model;
    session->input_count = onnxrun_model_input_count(model);
    session->output_count = onnxrun_model_output_count(model);
    for (size_t index = 0; index < session->input_count; index++) {
        session->required_count += !onnxrun_model_input(model, index)->has_default;
    }
    TRY(sort_ports(model, onnxrun_model_input, session->input_count, &session->inputs));
    TRY(sort_ports(model, onnxrun_model_output, session->output_count, &session->outputs));
    return create_runner(session, &session->idle);
}

static OrtStatus *create(const OrtEnv *environment, const char *path, const void *bytes,
                         size_t size, const OrtSessionOptions *options, OrtSession **result) {
    static const OrtSessionOptions defaults;
    options = options ? options : &defaults;
    OrtSession *session = malloc(sizeof *session);
    TRY(check_allocated(session));
    *session = (OrtSession){.references = 1,
                            .options = {.size = sizeof session->options},
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    OrtStatus *status = load(path, bytes, size, options, &session->model);
    status = status ? status : choose_pool(session, environment, options);
    status = status ? status : open_session(session);
    if (status) {
        session_release(session);
    }
    *result = status ? NULL : session;
    return status;
}

static OrtStatus *create_from_file(const OrtEnv *environment, const char *path,
                                   const OrtSessionOptions *options, OrtSession **session) {
    return create(environment, path, NULL, 0, options, session);
}

static OrtStatus *create_from_memory(const OrtEnv *environment, const void *bytes, size_t size,
                                     const OrtSessionOptions *options, OrtSession **session) {
    return create(environment, NULL, bytes, size, options, session);
}

/* A container of packed weights is a hint to share them. Its handle only has to differ from NULL.
 */
static OrtStatus *create_container(OrtPrepackedWeightsContainer **container) {
    *container = (void *)&default_allocator;
    return NULL;
}

static OrtStatus *create_from_file_sharing(const OrtEnv *environment, const char *path,
                                           const OrtSessionOptions *options,
                                           OrtPrepackedWeightsContainer *container,
                                           OrtSession **session) {
    (void)container;
    return create_from_file(environment, path, options, session);
}

static OrtStatus *create_from_memory_sharing(const OrtEnv *environment, const void *bytes,
                                             size_t size, const OrtSessionOptions *options,
                                             OrtPrepackedWeightsContainer *container,
                                             OrtSession **session) {
    (void)container;
    return create_from_memory(environment, bytes, size, options, session);
}

/* Profiling cannot be turned on, and these are the answers for a session without it. The C# binding
 * asks for the start time of every session. */
static OrtStatus *end_profiling(OrtSession *session, OrtAllocator *allocator, char **path) {
    (void)session;
    return copy_text_with(allocator, "", path);
}

static OrtStatus *get_profiling_start(const OrtSession *session, uint64_t *nanoseconds) {
    (void)session;
    *nanoseconds = 0;
    return NULL;
}

const Row session_rows[] = {
    ROW(CreateSession, create_from_file),
    ROW(CreateSessionFromArray, create_from_memory),
    ROW(CreatePrepackedWeightsContainer, create_container),
    ROW(CreateSessionWithPrepackedWeightsContainer, create_from_file_sharing),
    ROW(CreateSessionFromArrayWithPrepackedWeightsContainer, create_from_memory_sharing),
    ROW(ReleaseSession, session_release),
    ROW(SessionEndProfiling, end_profiling),
    ROW(SessionGetProfilingStartTimeNs, get_profiling_start),
    {0},
};
