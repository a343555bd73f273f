/* How failures travel: a status is returned, and its description is written to an Error. */
#pragma once

#include <stdarg.h>

#include "onnxrun.h"

typedef onnxrun_status Status;
typedef onnxrun_error Error;

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        Status tried = (call);                                                                     \
        if (tried != ONNXRUN_OK) {                                                                 \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* These return the status, so that a failure takes one statement. `error` may be NULL. */
Status error_set(Error *error, Status status, const char *format, ...) PRINTF_LIKE(3);
Status error_set_list(Error *error, Status status, const char *format, va_list arguments);
Status error_out_of_memory(Error *error);

/* Puts "context: " before the message of a failure on its way up. Does nothing to ONNXRUN_OK. */
Status error_prefix(Error *error, Status status, const char *format, ...) PRINTF_LIKE(3);

/* Continues the message, as far as there is room. */
void error_append(Error *error, const char *format, ...) PRINTF_LIKE(2);
