/* Reads the short texts that Linux publishes under /proc and /sys. For this folder only. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Fills `text` from the file whose path is formatted, and returns it. It is empty if the file
 * cannot be read, as in a sandbox without those folders. */
char *read_fact(char *text, size_t size, const char *path_format, ...) PRINTF_LIKE(3);

/* The number behind `label` in `text`, or -1 if there is no such label. */
int64_t labelled_number(const char *text, const char *label);
