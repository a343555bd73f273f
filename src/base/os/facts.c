/* Plain system calls, because stdio would allocate behind the back of a custom allocator. */
#include "base/os/facts.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"

char *read_fact(char *text, size_t size, const char *path_format, ...) {
    char path[OS_PATH_BYTES];
    va_list arguments;
    va_start(arguments, path_format);
    int path_length = vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int file = path_length < OS_PATH_BYTES ? os_file_open(path, false) : -1;
    int64_t length = 0;
    if (file >= 0) {
        length = os_file_read(file, AT_CURRENT_POSITION, text, (int64_t)size - 1);
        os_file_close(file);
    }
    text[length > 0 ? length : 0] = '\0';
    return text;
}

int64_t labelled_number(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : -1;
}
