/* A session's inputs and outputs. ONNX Runtime lists the inputs that have a default apart, as
 * overridable initializers; onnxrun lists them after the others. */
#include "session.h"
#include "types.h"

typedef enum List { INPUTS, OUTPUTS, DEFAULTS } List;

static size_t count_of(const OrtSession *session, List list) {
    const size_t counts[] = {session->required_count, session->output_count,
                             session->input_count - session->required_count};
    return counts[list];
}

static OrtStatus *find(const OrtSession *session, List list, size_t index,
                       const onnxrun_port **port) {
    size_t first = list == DEFAULTS ? session->required_count : 0;
    *port = list == OUTPUTS ? onnxrun_model_output(session->model, index)
                            : onnxrun_model_input(session->model, first + index);
    return index < count_of(session, list)
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "index %zu is out of range: the list has %zu entries",
                      index, count_of(session, list));
}

static OrtStatus *get_name(const OrtSession *session, List list, size_t index,
                           OrtAllocator *allocator, char **name) {
    const onnxrun_port *port = NULL;
    TRY(find(session, list, index, &port));
    return copy_text_with(allocator, port->name, name);
}

/* Programs size their outputs by this, so it has what shape inference adds to the declaration. */
static OrtStatus *describe_output(OrtSession *session, size_t index, OrtTypeInfo **type) {
    Runner *runner = NULL;
    TRY(session_take_runner(session, &runner));
    const onnxrun_port *port = NULL;
    onnxrun_error error;
    OrtStatus *status = onnxrun_session_infer_output(runner->session, index, &port, &error)
                            ? fail_with(&error)
                            : type_of_port(port, type);
    session_return_runner(session, runner);
    return status;
}

static OrtStatus *get_type(const OrtSession *session, List list, size_t index, OrtTypeInfo **type) {
    const onnxrun_port *port = NULL;
    TRY(find(session, list, index, &port));
    return list == OUTPUTS ? describe_output((OrtSession *)session, index, type)
                           : type_of_port(port, type);
}

#define ACCESSORS(kind, list)                                                                      \
    static OrtStatus *kind##_count(const OrtSession *session, size_t *count) {                     \
        *count = count_of(session, list);                                                          \
        return NULL;                                                                               \
    }                                                                                              \
    static OrtStatus *kind##_name(const OrtSession *session, size_t index,                         \
                                  OrtAllocator *allocator, char **name) {                          \
        return get_name(session, list, index, allocator, name);                                    \
    }                                                                                              \
    static OrtStatus *kind##_type(const OrtSession *session, size_t index, OrtTypeInfo **type) {   \
        return get_type(session, list, index, type);                                               \
    }

ACCESSORS(input, INPUTS)
ACCESSORS(output, OUTPUTS)
ACCESSORS(default, DEFAULTS)

const Row port_rows[] = {
    ROW(SessionGetInputCount, input_count),
    ROW(SessionGetInputName, input_name),
    ROW(SessionGetInputTypeInfo, input_type),
    ROW(SessionGetOutputCount, output_count),
    ROW(SessionGetOutputName, output_name),
    ROW(SessionGetOutputTypeInfo, output_type),
    ROW(SessionGetOverridableInitializerCount, default_count),
    ROW(SessionGetOverridableInitializerName, default_name),
    ROW(SessionGetOverridableInitializerTypeInfo, default_type),
    {0},
};
