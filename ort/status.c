/* A status is NULL, or a failure that its receiver releases. */
#include <stdarg.h>
#include <stdio.h>

#include "table.h"

struct OrtStatus {
    unsigned code;
    const char *message;
};

/* The one failure that cannot be allocated. */
static OrtStatus out_of_memory = {ORT_FAIL, "out of memory"};

OrtStatus *fail_out_of_memory(void) { return &out_of_memory; }

static OrtStatus *create(unsigned code, const char *message) {
    message = message ? message : "";
    size_t size = strlen(message) + 1;
    OrtStatus *status = malloc(sizeof *status + size);
    if (!status) {
        return &out_of_memory;
    }
    *status = (OrtStatus){code, memcpy(status + 1, message, size)};
    return status;
}

OrtStatus *fail(unsigned code, const char *format, ...) {
    char message[sizeof(onnxrun_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return create(code, message);
}

OrtStatus *fail_with(const onnxrun_error *error) {
    switch (error->status) {
    case ONNXRUN_INVALID_ARGUMENT:
    case ONNXRUN_INVALID_INPUT:
        return create(ORT_INVALID_ARGUMENT, error->message);
    case ONNXRUN_INVALID_MODEL:
        return create(ORT_INVALID_GRAPH, error->message);
    case ONNXRUN_UNSUPPORTED:
        return create(ORT_NOT_IMPLEMENTED, error->message);
    default:
        return create(ORT_FAIL, error->message);
    }
}

static unsigned get_code(const OrtStatus *status) { return status ? status->code : 0; }
static const char *get_message(const OrtStatus *status) { return status ? status->message : ""; }

void release_status(OrtStatus *status) {
    if (status != &out_of_memory) {
        free(status);
    }
}

const Row status_rows[] = {
    ROW(CreateStatus, create),
    ROW(GetErrorCode, get_code),
    ROW(GetErrorMessage, get_message),
    ROW(ReleaseStatus, release_status),
    {0},
};
