/* I/O binding: the arguments of a run, kept between runs. */
#include "session.h"
#include "value.h"

/* In the order in which the names were first bound. */
typedef struct Side {
    size_t count;
    const char **names; /* the model's */
    OrtValue **values;
    bool *is_open; /* an output that each run makes anew */
} Side;

struct OrtIoBinding {
    OrtSession *session;
    Side inputs, outputs;
};

static bool open_side(Side *side, size_t capacity) {
    side->names = calloc(capacity + 1, sizeof *side->names);
    side->values = calloc(capacity + 1, sizeof *side->values);
    side->is_open = calloc(capacity + 1, sizeof *side->is_open);
    return side->names && side->values && side->is_open;
}

static void clear_side(Side *side) {
    for (; side->count > 0; side->count--) {
        value_release(side->values[side->count - 1]);
        side->values[side->count - 1] = NULL;
    }
}

static void close_side(Side *side) {
    clear_side(side);
    free(side->names);
    free(side->values);
    free(side->is_open);
}

static void clear_inputs(OrtIoBinding *binding) { clear_side(&binding->inputs); }
static void clear_outputs(OrtIoBinding *binding) { clear_side(&binding->outputs); }

static void release(OrtIoBinding *binding) {
    if (binding) {
        close_side(&binding->inputs);
        close_side(&binding->outputs);
        session_release(binding->session);
        free(binding);
    }
}

static OrtStatus *create(OrtSession *session, OrtIoBinding **result) {
    OrtIoBinding *binding = calloc(1, sizeof *binding);
    TRY(check_allocated(binding));
    binding->session = session_retain(session);
    if (!open_side(&binding->inputs, session->input_count) ||
        !open_side(&binding->outputs, session->output_count)) {
        release(binding);
        return fail_out_of_memory();
    }
    *result = binding;
    return NULL;
}

static void bind(Side *side, const onnxrun_port *port, const OrtValue *value) {
    size_t index = 0;
    while (index < side->count && side->names[index] != port->name) {
        index++;
    }
    side->count += index == side->count;
    OrtValue *replaced = side->values[index];
    side->names[index] = port->name;
    side->values[index] = value ? value_retain(value) : NULL;
    side->is_open[index] = !value;
    value_release(replaced);
}

static OrtStatus *bind_input(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    size_t index = 0;
    TRY(session_find_input(binding->session, name, &index));
    bind(&binding->inputs, onnxrun_model_input(binding->session->model, index), value);
    return NULL;
}

static OrtStatus *bind_output(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    size_t index = 0;
    TRY(session_find_output(binding->session, name, &index));
    bind(&binding->outputs, onnxrun_model_output(binding->session->model, index), value);
    return NULL;
}

static OrtStatus *bind_to_device(OrtIoBinding *binding, const char *name,
                                 const OrtMemoryInfo *info) {
    TRY(check_on_cpu(info));
    return bind_output(binding, name, NULL);
}

static OrtStatus *run(OrtSession *session, const OrtRunOptions *options,
                      const OrtIoBinding *binding) {
    const Side *inputs = &binding->inputs;
    const Side *outputs = &binding->outputs;
    for (size_t index = 0; index < outputs->count; index++) {
        if (outputs->is_open[index]) {
            value_release(outputs->values[index]);
            outputs->values[index] = NULL;
        }
    }
    return session_run(session, options, inputs->names, (const OrtValue *const *)inputs->values,
                       inputs->count, outputs->names, outputs->count, outputs->values);
}

/* The names lie back to back, without end marks. */
static OrtStatus *get_names(const OrtIoBinding *binding, OrtAllocator *allocator, char **text,
                            size_t **lengths, size_t *count) {
    const Side *outputs = &binding->outputs;
    *text = NULL;
    *lengths = NULL;
    *count = outputs->count;
    if (outputs->count == 0) {
        return NULL;
    }
    size_t size = 1;
    for (size_t index = 0; index < outputs->count; index++) {
        size += strlen(outputs->names[index]);
    }
    void *text_memory = NULL;
    void *length_memory = NULL;
    TRY(allocate_with(allocator, size, &text_memory));
    OrtStatus *status = allocate_with(allocator, outputs->count * sizeof(size_t), &length_memory);
    if (status) {
        allocator->Free(allocator, text_memory);
        return status;
    }
    char *end = *text = text_memory;
    *lengths = length_memory;
    for (size_t index = 0; index < outputs->count; index++) {
        (*lengths)[index] = strlen(outputs->names[index]);
        end = stpcpy(end, outputs->names[index]);
    }
    return NULL;
}

static OrtStatus *get_values(const OrtIoBinding *binding, OrtAllocator *allocator,
                             OrtValue ***values, size_t *count) {
    static OrtValue not_yet_run = {.references = 1, .view.kind = ONNXRUN_NONE};
    const Side *outputs = &binding->outputs;
    void *memory = NULL;
    TRY(outputs->count ? allocate_with(allocator, outputs->count * sizeof **values, &memory)
                       : NULL);
    *values = memory;
    *count = outputs->count;
    for (size_t index = 0; index < outputs->count; index++) {
        OrtValue *value = outputs->values[index];
        (*values)[index] = value_retain(value ? value : &not_yet_run);
    }
    return NULL;
}

const Row binding_rows[] = {
    ROW(CreateIoBinding, create),
    ROW(ReleaseIoBinding, release),
    ROW(BindInput, bind_input),
    ROW(BindOutput, bind_output),
    ROW(BindOutputToDevice, bind_to_device),
    ROW(ClearBoundInputs, clear_inputs),
    ROW(ClearBoundOutputs, clear_outputs),
    ROW(RunWithBinding, run),
    ROW(GetBoundOutputNames, get_names),
    ROW(GetBoundOutputValues, get_values),
    {0},
};
