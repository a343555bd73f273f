/* Answers the commands of libzip's source protocol with a stdio file that has a large buffer. */
#include "formats/zip_sink.h"

#include <errno.h>

enum { BUFFER_BYTES = 1 << 19 };

typedef struct Sink {
    const char *path;
    FILE *file;
    zip_error_t error;
    char buffer[BUFFER_BYTES];
} Sink;

/* The rest of the protocol is for reading. libzip insists on it, but asks a new file nothing. */
static zip_int64_t carry_out(Sink *sink, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    const zip_source_args_seek_t *seek = data;
    FILE *file = sink->file;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&sink->error, data, size);
    case ZIP_SOURCE_BEGIN_WRITE:
        sink->file = fopen(sink->path, "r+b"); /* ext4 would flush a truncated file on closing */
        return sink->file ? setvbuf(sink->file, sink->buffer, _IOFBF, BUFFER_BYTES) : -1;
    case ZIP_SOURCE_WRITE:
        return fwrite(data, 1, size, file) == size ? (zip_int64_t)size : -1;
    case ZIP_SOURCE_SEEK_WRITE:
        return fseeko(file, seek->offset, seek->whence);
    case ZIP_SOURCE_TELL_WRITE:
        return ftello(file);
    case ZIP_SOURCE_COMMIT_WRITE:
    case ZIP_SOURCE_ROLLBACK_WRITE:
        sink->file = NULL;
        return file ? fclose(file) : 0;
    case ZIP_SOURCE_FREE:
    case ZIP_SOURCE_REMOVE:
        return 0;
    default:
        errno = ENOENT;
        return -1;
    }
}

static zip_int64_t answer(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    Sink *sink = context;
    zip_int64_t result = carry_out(sink, data, size, command);
    if (result < 0) {
        /* A failure to read with ENOENT tells libzip that there is no archive yet. */
        zip_error_set(&sink->error, command == ZIP_SOURCE_STAT ? ZIP_ER_READ : ZIP_ER_WRITE, errno);
    }
    return result;
}

zip_source_t *zip_sink_create(Scope *scope, const char *path, zip_error_t *error) {
    Sink *sink = scope_allocate(scope, 1, sizeof *sink);
    sink->path = path;
    return zip_source_function_create(answer, sink, error);
}
