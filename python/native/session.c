/* The type onnxrun._native.Session: one model, and a library session for each thread that is
 * running it. The GIL guards which of those are taken, so there is no lock for a fork to leave
 * held. */
#include "binding.h"

typedef struct Runner {
    struct Runner *next;
    onnxrun_session *session;
    PyObject *token; /* what `cancel` knows the run in progress by; NULL while there is none */
} Runner;

typedef struct Session {
    PyObject base;
    onnxrun_model *model;
    onnxrun_session_options options;
    int gpu;
    Runner *runners;
    uint64_t runner_count;
    PyObject *inputs, *outputs; /* lists that describe the ports, each a tuple led by its name */
    PyObject *steps;            /* of the last run */
    size_t arena_bytes;
    bool has_state; /* in the first runner, which is then the only one */
} Session;

/* ---- Loading --------------------------------------------------------------------------------- */

static PyObject *declared_dimension_at(const void *context, size_t axis) {
    const onnxrun_port *port = context;
    const char *name = port->dimension_names ? port->dimension_names[axis] : NULL;
    if (port->shape[axis] >= 0) {
        return PyLong_FromLongLong(port->shape[axis]);
    }
    return name ? decode_text(name, strlen(name)) : Py_NewRef(Py_None);
}

static PyObject *describe_port(const onnxrun_port *port) {
    PyObject *shape =
        port->rank < 0 ? Py_NewRef(Py_None) : build_list(port->rank, declared_dimension_at, port);
    PyObject *contents = port->contents ? describe_port(port->contents) : Py_NewRef(Py_None);
    return Py_BuildValue("NiiiNNii", decode_text(port->name, strlen(port->name)), (int)port->kind,
                         (int)port->type, (int)port->key_type, contents, shape, (int)port->optional,
                         (int)port->has_default);
}

static PyObject *input_at(const void *model, size_t index) {
    return describe_port(onnxrun_model_input(model, index));
}

static PyObject *output_at(const void *model, size_t index) {
    return describe_port(onnxrun_model_output(model, index));
}

static bool borrow_names(PyObject *names, Loan **loans, onnxrun_model_options *options) {
    options->extra_output_count = PyTuple_Size(names);
    const char **texts = loans_allocate(loans, options->extra_output_count, sizeof *texts);
    options->extra_outputs = texts;
    for (size_t index = 0; texts && index < options->extra_output_count; index++) {
        if (!PyArg_Parse(PyTuple_GetItem(names, (Py_ssize_t)index), "y", &texts[index])) {
            return false;
        }
    }
    return texts != NULL;
}

/* `given` is NULL, or a tuple of (name, size, by_denotation). */
static bool borrow_dimensions(PyObject *given, Loan **loans, onnxrun_model_options *options) {
    options->dimension_count = given ? PyTuple_Size(given) : 0;
    onnxrun_dimension *dimensions =
        loans_allocate(loans, options->dimension_count, sizeof *dimensions);
    options->dimensions = dimensions;
    for (size_t index = 0; dimensions && index < options->dimension_count; index++) {
        long long size = 0;
        int by_denotation = 0;
        if (!PyArg_ParseTuple(PyTuple_GetItem(given, (Py_ssize_t)index), "sLp",
                              &dimensions[index].name, &size, &by_denotation)) {
            return false;
        }
        dimensions[index].size = size;
        dimensions[index].by_denotation = by_denotation;
    }
    return dimensions != NULL;
}

static bool load_model(Session *self, const Py_buffer *source, bool is_path,
                       onnxrun_model_options *options) {
    const onnxrun_thread_pool *pool = self->options.thread_pool;
    options->threads = pool ? onnxrun_thread_pool_size(pool) : self->options.threads;
    onnxrun_error error;
    PyThreadState *thread = PyEval_SaveThread();
    onnxrun_status status = is_path ? onnxrun_model_load(source->buf, options, &self->model, &error)
                                    : onnxrun_model_load_memory(source->buf, source->len, options,
                                                                &self->model, &error);
    PyEval_RestoreThread(thread);
    if (status != ONNXRUN_OK) {
        raise_error(&error);
        return false;
    }
    self->gpu = options->gpu;
    self->inputs = build_list(onnxrun_model_input_count(self->model), input_at, self->model);
    self->outputs = build_list(onnxrun_model_output_count(self->model), output_at, self->model);
    return self->inputs && self->outputs;
}

/* Without a shared pool, the first runner has the worker threads. A caller that finds it taken
 * computes on its own thread alone, with the same result, so many callers do not multiply the
 * workers. With one, the first runner keeps the pool alive for those that come later. */
static Runner *find_free_runner(Session *self) {
    Runner **link = &self->runners;
    while (*link && (*link)->token) {
        link = &(*link)->next;
    }
    if (*link) {
        return *link;
    }
    if (self->has_state) {
        raise_error(&(onnxrun_error){ONNXRUN_INVALID_ARGUMENT, "the session's state is in use"});
        return NULL;
    }
    Runner *runner = PyMem_Calloc(1, sizeof *runner);
    if (!runner) {
        PyErr_NoMemory();
        return NULL;
    }
    onnxrun_session_options options = self->options;
    options.threads = self->runners && !options.thread_pool ? 1 : options.threads;
    options.seed +=
        options.seed ? self->runner_count++ : 0; /* or all would draw the same numbers */
    onnxrun_error error;
    if (onnxrun_session_create(self->model, &options, &runner->session, &error) != ONNXRUN_OK) {
        PyMem_Free(runner);
        raise_error(&error);
        return NULL;
    }
    *link = runner;
    return runner;
}

static char *create_keywords[] = {"source",
                                  "is_path",
                                  "external_data_folder",
                                  "optimize",
                                  "cann_strict",
                                  "precision",
                                  "extra_outputs",
                                  "instruction_set",
                                  "memory_limit",
                                  "threads",
                                  "profile",
                                  "separate_allocations",
                                  "gpu",
                                  "device_outputs",
                                  "dimensions",
                                  "seed",
                                  "try_newer_opset",
                                  "cache_folder",
                                  "cache_limit",
                                  NULL};

static PyObject *session_create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    onnxrun_model_options options = {.size = sizeof options};
    Py_buffer source;
    PyObject *extra_outputs = NULL;
    PyObject *threads = NULL;
    PyObject *dimensions = NULL;
    unsigned long long seed = 0;
    Py_ssize_t folder_length = 0;
    Py_ssize_t memory_limit = 0;
    Py_ssize_t cache_limit = 0;
    int try_newer_opset = 0;
    struct {
        int is_path, optimize, cann_strict, precision, profile, separate_allocations;
        int gpu, device_outputs;
    } given;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "y*pz#ppiO!znOppip|O!Kpz#n", create_keywords, &source,
            &given.is_path, &options.external_data_folder, &folder_length, &given.optimize,
            &given.cann_strict, &given.precision, &PyTuple_Type, &extra_outputs,
            &options.instruction_set, &memory_limit, &threads, &given.profile,
            &given.separate_allocations, &given.gpu, &given.device_outputs, &PyTuple_Type,
            &dimensions, &seed, &try_newer_opset, &options.cache_folder, &folder_length,
            &cache_limit)) {
        return NULL;
    }
    options.no_optimize = !given.optimize;
    options.cann_strict = given.cann_strict;
    options.try_newer_opset = try_newer_opset;
    options.precision = given.precision;
    options.memory_limit = memory_limit;
    options.cache_limit = cache_limit;
    options.device = given.gpu < 0 ? ONNXRUN_DEVICE_CPU : ONNXRUN_DEVICE_CUDA;
    options.gpu = given.gpu;
    Loan *loans = NULL;
    Session *self = (Session *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->options =
            (onnxrun_session_options){.size = sizeof self->options,
                                      .profile = given.profile,
                                      .separate_allocations = given.separate_allocations,
                                      .memory_limit = memory_limit,
                                      .device_outputs = given.device_outputs,
                                      .seed = seed};
        if (!threads_from_python(threads, &self->options) ||
            !borrow_names(extra_outputs, &loans, &options) ||
            !borrow_dimensions(dimensions, &loans, &options) ||
            !load_model(self, &source, given.is_path, &options) || !find_free_runner(self)) {
            Py_CLEAR(self);
        }
    }
    loans_return(loans);
    PyBuffer_Release(&source);
    return (PyObject *)self;
}

static void session_destroy(Session *self) {
    while (self->runners) {
        Runner *runner = self->runners;
        self->runners = runner->next;
        /* One that is still taken belongs to a thread that a fork left behind, in mid-run. */
        onnxrun_session_release(runner->token ? NULL : runner->session);
        PyMem_Free(runner);
    }
    onnxrun_model_release(self->model);
    Py_XDECREF(self->inputs);
    Py_XDECREF(self->outputs);
    Py_XDECREF(self->steps);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct Run {
    Session *owner;
    onnxrun_session *session;
    onnxrun_value *inputs, *outputs;
    size_t input_count, output_count;
    PyObject *wanted; /* a list of output indices, or None for all */
    bool *selected;   /* by output; NULL for all */
    Windows *windows; /* NULL for a plain run */
} Run;

/* Returns false with an exception; or without one, if the names do not fit the model. */
static bool borrow_inputs(const Run *run, PyObject *feed, Loan **loans) {
    Py_ssize_t used = 0;
    for (size_t index = 0; index < run->input_count; index++) {
        const onnxrun_port *port = onnxrun_model_input(run->owner->model, index);
        PyObject *name = PyTuple_GetItem(PyList_GetItem(run->owner->inputs, (Py_ssize_t)index), 0);
        PyObject *object = Py_XNewRef(PyDict_GetItemWithError(feed, name));
        if (object) {
            used++;
            bool borrowed = value_from_python(object, port, loans, &run->inputs[index]);
            Py_DECREF(object);
            if (!borrowed) {
                return false;
            }
        } else if (PyErr_Occurred() ||
                   !(port->has_default || port->optional || run->owner->has_state)) {
            return false;
        } else if (port->optional && !port->has_default) {
            run->inputs[index].kind = ONNXRUN_NONE;
        }
    }
    return used == PyDict_Size(feed);
}

static bool select_outputs(Run *run, Loan **loans) {
    if (run->wanted == Py_None) {
        return true;
    }
    run->selected = loans_allocate(loans, run->output_count, sizeof *run->selected);
    for (Py_ssize_t position = 0; run->selected && position < PyList_Size(run->wanted);
         position++) {
        size_t index = PyLong_AsSize_t(PyList_GetItem(run->wanted, position));
        if (index >= run->output_count) {
            PyErr_SetString(PyExc_IndexError, "no such output");
            return false;
        }
        run->selected[index] = true;
    }
    return run->selected != NULL;
}

/* Python's signal handlers run only when the main thread asks for them, so a run on that thread
 * does. As with a system call, one that raises ends the run, and otherwise the run goes on. */
static bool run_signal_handlers(void *context) {
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    bool raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return raised;
}

static onnxrun_status run_model(const Run *run, PyThreadState **thread, onnxrun_error *error) {
    onnxrun_status status =
        onnxrun_session_select_outputs(run->session, run->selected, run->output_count, error);
    if (status != ONNXRUN_OK) {
        return status;
    }
    if (!run->windows) {
        return onnxrun_run(run->session, run->inputs, run->input_count, run->outputs,
                           run->output_count, error);
    }
    run->windows->session = run->session;
    run->windows->thread = thread;
    return onnxrun_run_windows(run->session, run->inputs, run->input_count, &run->windows->options,
                               run->outputs, run->output_count, error);
}

static bool execute(const Run *run) {
    bool is_main = PyThread_get_thread_ident() == globals.main_thread;
    PyThreadState *thread = PyEval_SaveThread();
    onnxrun_session_poll(run->session, is_main ? run_signal_handlers : NULL, &thread);
    onnxrun_error error;
    onnxrun_status status = run_model(run, &thread, &error);
    PyEval_RestoreThread(thread);
    if (PyErr_Occurred()) {
        return false;
    }
    if (status != ONNXRUN_OK) {
        raise_error(&error);
    }
    return status == ONNXRUN_OK;
}

static PyObject *step_at(const void *steps, size_t index) {
    const onnxrun_step *step = (const onnxrun_step *)steps + index;
    return Py_BuildValue("Nzzdddd", decode_text(step->nodes, strlen(step->nodes)), step->op,
                         step->kernel, step->start_seconds, step->seconds, step->flops,
                         step->bytes);
}

static bool record_profile(const Run *run) {
    onnxrun_profile profile = onnxrun_session_profile(run->session);
    run->owner->arena_bytes = profile.arena_bytes;
    if (!run->owner->options.profile) {
        return true;
    }
    PyObject *steps = build_list(profile.step_count, step_at, profile.steps);
    PyObject *previous = run->owner->steps;
    run->owner->steps = steps;
    Py_XDECREF(previous);
    return steps != NULL;
}

static PyObject *result_at(const void *context, size_t position) {
    const Run *run = context;
    size_t index = run->wanted == Py_None
                       ? position
                       : PyLong_AsSize_t(PyList_GetItem(run->wanted, (Py_ssize_t)position));
    if (index >= run->output_count) {
        return PyErr_Format(PyExc_IndexError, "no such output");
    }
    return value_to_python((Result){run->session, index, &run->outputs[index], run->owner->gpu});
}

static PyObject *run_on_free_runner(Run *run, PyObject *token) {
    Runner *runner = find_free_runner(run->owner);
    if (!runner) {
        return NULL;
    }
    runner->token = token;
    run->session = runner->session;
    size_t count = run->wanted == Py_None ? run->output_count : (size_t)PyList_Size(run->wanted);
    PyObject *results =
        execute(run) && record_profile(run) ? build_list(count, result_at, run) : NULL;
    runner->token = NULL;
    return results;
}

static PyObject *session_run(Session *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count < 3 || count > 4 || !(arguments[0] == Py_None || PyList_Check(arguments[0])) ||
        !PyDict_Check(arguments[1])) {
        return PyErr_Format(PyExc_TypeError, "run takes a list or None, a dict and a token");
    }
    Windows windows;
    if (count == 4 && !windows_from_python(arguments[3], &windows)) {
        return NULL;
    }
    Run run = {.owner = self,
               .input_count = onnxrun_model_input_count(self->model),
               .output_count = onnxrun_model_output_count(self->model),
               .wanted = arguments[0],
               .windows = count == 4 ? &windows : NULL};
    Loan *loans = NULL;
    PyObject *results = NULL;
    run.inputs = loans_allocate(&loans, run.input_count + run.output_count, sizeof *run.inputs);
    if (run.inputs && select_outputs(&run, &loans) && borrow_inputs(&run, arguments[1], &loans)) {
        run.outputs = run.inputs + run.input_count;
        results = run_on_free_runner(&run, arguments[2]);
    } else if (!PyErr_Occurred()) {
        results = Py_NewRef(Py_None);
    }
    loans_return(loans);
    return results;
}

static PyObject *session_cancel(Session *self, PyObject *token) {
    for (Runner *runner = self->runners; runner; runner = runner->next) {
        if (runner->token && (token == Py_None || token == runner->token)) {
            onnxrun_session_cancel(runner->session);
        }
    }
    return Py_NewRef(Py_None);
}

static PyObject *session_trim(Session *self, PyObject *Py_UNUSED(arguments)) {
    for (Runner *runner = self->runners; runner; runner = runner->next) {
        if (!runner->token) {
            onnxrun_session_trim(runner->session);
        }
    }
    return Py_NewRef(Py_None);
}

static PyObject *session_ports(Session *self, PyObject *Py_UNUSED(arguments)) {
    return Py_BuildValue("NN", PyList_AsTuple(self->inputs), PyList_AsTuple(self->outputs));
}

static PyObject *inferred_output_at(const void *runner, size_t index) {
    const onnxrun_port *port = NULL;
    onnxrun_error error;
    onnxrun_status status =
        onnxrun_session_infer_output(((const Runner *)runner)->session, index, &port, &error);
    return status == ONNXRUN_OK ? describe_port(port) : raise_error(&error);
}

static PyObject *session_infer_outputs(Session *self, PyObject *Py_UNUSED(arguments)) {
    Runner *runner = find_free_runner(self);
    if (!runner) {
        return NULL;
    }
    runner->token = (PyObject *)self; /* making objects can let another thread in */
    PyObject *ports =
        build_list(onnxrun_model_output_count(self->model), inferred_output_at, runner);
    runner->token = NULL;
    return ports;
}

static PyObject *text_at(const void *texts, size_t index) {
    const char *text = ((const char *const *)texts)[index];
    return decode_text(text, strlen(text));
}

static PyObject *session_metadata(Session *self, PyObject *Py_UNUSED(arguments)) {
    const onnxrun_metadata *about = onnxrun_model_metadata(self->model);
    const char *texts[] = {about->producer, about->domain, about->description, about->graph_name,
                           about->graph_description};
    return Py_BuildValue("NLNN", build_list(sizeof texts / sizeof *texts, text_at, texts),
                         (long long)about->version,
                         build_list(about->property_count, text_at, about->keys),
                         build_list(about->property_count, text_at, about->values));
}

static PyObject *session_cache_problem(Session *self, PyObject *Py_UNUSED(arguments)) {
    return Py_BuildValue("y", onnxrun_model_cache_problem(self->model));
}

static PyObject *session_profile(Session *self, PyObject *Py_UNUSED(arguments)) {
    return Py_BuildValue("Nn", self->steps ? Py_NewRef(self->steps) : PyList_New(0),
                         (Py_ssize_t)self->arena_bytes);
}

/* onnxrun/_native.pyi describes these. */
/* ---- State ----------------------------------------------------------------------------------- */

static PyObject *session_keep_state(Session *self, PyObject *arguments) {
    Py_ssize_t input = 0;
    Py_ssize_t output = 0;
    int axis = 0;
    PyObject *initial = NULL;
    if (!PyArg_ParseTuple(arguments, "nniO", &input, &output, &axis, &initial)) {
        return NULL;
    }
    const onnxrun_port *port = onnxrun_model_input(self->model, input);
    if (!port || self->runners->next) {
        return PyErr_Format(PyExc_ValueError, "no such input, or threads share the session");
    }
    self->has_state = true;
    Loan *loans = NULL;
    onnxrun_value value = {0};
    onnxrun_error error;
    bool kept = value_from_python(initial, port, &loans, &value) && find_free_runner(self);
    if (kept &&
        onnxrun_session_keep_state(self->runners->session, input, output, axis, &value, &error)) {
        kept = raise_error(&error);
    }
    loans_return(loans);
    return kept ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_rewind(Session *self, PyObject *argument) {
    long long length = PyLong_AsLongLong(argument);
    Runner *runner = PyErr_Occurred() ? NULL : find_free_runner(self);
    onnxrun_error error;
    if (runner && onnxrun_session_rewind(runner->session, length, &error)) {
        return raise_error(&error);
    }
    return runner ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef session_methods[] = {
    {"keep_state", (PyCFunction)session_keep_state, METH_VARARGS},
    {"rewind", (PyCFunction)session_rewind, METH_O},
    {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL},
    {"cancel", (PyCFunction)session_cancel, METH_O},
    {"trim", (PyCFunction)session_trim, METH_NOARGS},
    {"ports", (PyCFunction)session_ports, METH_NOARGS},
    {"infer_outputs", (PyCFunction)session_infer_outputs, METH_NOARGS},
    {"metadata", (PyCFunction)session_metadata, METH_NOARGS},
    {"cache_problem", (PyCFunction)session_cache_problem, METH_NOARGS},
    {"profile", (PyCFunction)session_profile, METH_NOARGS},
    {0},
};

PyType_Spec session_spec = {
    .name = "onnxrun._native.Session",
    .basicsize = sizeof(Session),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, session_create},
                             {Py_tp_dealloc, session_destroy},
                             {Py_tp_methods, session_methods},
                             {0}},
};
