/* A source of bytes: a file, a pipe or a member of an archive. */
#pragma once

#include "formats/scope.h"

#define UNKNOWN_SIZE UINT64_MAX

typedef struct Stream {
    /* Returns the number of bytes read, which is 0 at the end, or fails and returns -1. */
    int64_t (*read)(Scope *scope, void *source, void *bytes, size_t size);
    void *source;
    uint64_t remaining; /* or UNKNOWN_SIZE */
} Stream;

/* The scope closes the file. Reading fails once it has been written to. Messages do not name the
 * path. */
bool stream_open(Scope *scope, const char *path, Stream *stream);

/* The next byte of such a stream, which stays unread, or EOF. */
int stream_peek_file(const Stream *stream);

/* A stream over bytes that outlive it. */
Stream stream_of_bytes(Scope *scope, const void *bytes, size_t size);

/* Reads exactly `size` bytes. `what` names them for the message about a file that ends early. */
bool stream_read(Scope *scope, Stream *stream, void *bytes, size_t size, const char *what);

/* The same into new memory, which is not reserved if the stream is known to be too short. */
void *stream_take(Scope *scope, Stream *stream, size_t size, const char *what);

/* Reads all that is left, and refuses more than `limit` bytes. */
bool stream_take_rest(Scope *scope, Stream *stream, size_t limit, onnxrun_string *contents);
