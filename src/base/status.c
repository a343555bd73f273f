/* Formats error messages. */
#include "base/status.h"

#include <stdio.h>
#include <string.h>

Status error_set_list(Error *error, Status status, const char *format, va_list arguments) {
    if (error) {
        error->status = status;
        vsnprintf(error->message, sizeof error->message, format, arguments);
    }
    return status;
}

Status error_set(Error *error, Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, status, format, arguments);
    va_end(arguments);
    return status;
}

Status error_out_of_memory(Error *error) {
    return error_set(error, ONNXRUN_OUT_OF_MEMORY, "out of memory");
}

Status error_prefix(Error *error, Status status, const char *format, ...) {
    if (!error || status == ONNXRUN_OK) {
        return status;
    }
    /* Long names and deep nesting must not push the cause itself off the end. */
    char context[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);

    size_t shift = strlen(context) + 2;
    size_t length = strlen(error->message);
    if (shift + length < sizeof error->message) {
        memmove(error->message + shift, error->message, length + 1);
        memcpy(error->message, context, shift - 2);
        error->message[shift - 2] = ':';
        error->message[shift - 1] = ' ';
    }
    return status;
}

void error_append(Error *error, const char *format, ...) {
    if (!error) {
        return;
    }
    size_t length = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + length, sizeof error->message - length, format, arguments);
    va_end(arguments);
}
