/* Plain system calls, because stdio would allocate behind the back of a custom allocator. */
#include "base/os/facts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *read_fact(char *text, size_t size, const char *path_format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    int path_length = vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int file = path_length < PATH_MAX ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    size_t length = 0;
    while (file >= 0 && length < size - 1) {
        ssize_t count = read(file, text + length, size - 1 - length);
        if (count > 0) {
            length += count;
        } else if (count == 0 || errno != EINTR) {
            break;
        }
    }
    if (file >= 0) {
        close(file);
    }
    text[length] = '\0';
    return text;
}

int64_t labelled_number(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : -1;
}
