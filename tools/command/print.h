/* Showing values and messages to people. */
#pragma once

#include "formats/array.h"

/* One line on standard error, after the command's name. Its text is escaped. */
void print_notice(Scope *scope, const char *format, ...) FORMAT_AT(2);

/* The name, type and shape, and then the elements, long runs elided as NumPy does. */
void print_value(Scope *scope, const char *name, const onnxrun_value *value);

/* Prints the value, and gives up the reference to it. */
bool print_json(Scope *scope, json_t *json);

/* An element of a tensor, in the fewest digits that identify it, and its position as "[0, 2]". */
const char *element_text(Scope *scope, const onnxrun_value *tensor, size_t offset);
const char *position_text(Scope *scope, const onnxrun_value *tensor, size_t offset);

/* "0", "1" and so on in a sequence; "keys" and "values" in a map. */
const char *item_name(Scope *scope, const onnxrun_value *container, size_t index);

/* "1.5 MiB". */
const char *bytes_text(Scope *scope, double bytes);
