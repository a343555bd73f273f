/* Text from users' files, and the ways to write it so that it stays text. */
#pragma once

#include "formats/scope.h"

/* Decodes the code point at *position and moves past it. An invalid byte gives -1, and is passed.
 */
int32_t utf8_next(onnxrun_string text, size_t *position);

/* Writes up to 4 bytes and returns their number, or 0 if `code` is not a character. */
size_t utf8_put(char *bytes, uint32_t code);

/* Every medium shows control characters and invalid bytes as escapes, such as \x1b. */
typedef enum Medium {
    MEDIUM_TERMINAL,
    MEDIUM_QUOTED, /* a terminal, between double quotes */
    MEDIUM_XML,
    MEDIUM_DOT,       /* a Graphviz label, between double quotes */
    MEDIUM_FILE_NAME, /* percent-encoded, so that distinct names stay distinct */
} Medium;

const char *text_escape(Scope *scope, onnxrun_string text, Medium medium);
const char *text_for(Scope *scope, const char *text, Medium medium);

static inline const char *printable(Scope *scope, const char *text) {
    return text_for(scope, text, MEDIUM_TERMINAL);
}

/* A new JSON string: the text itself, or its printable form if it is not UTF-8. */
json_t *text_as_json(Scope *scope, const char *text);

bool text_ends_with(const char *text, const char *suffix);

/* Reads all of `text`, but for blanks around it, as a finite number that is not negative. */
bool text_to_amount(const char *text, double *amount);
