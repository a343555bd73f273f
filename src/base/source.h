/* Bytes that a model is read from: memory, or a regular file that another process may overwrite
 * meanwhile. Reading a file that has changed is safe, but what comes out may be a mixture. So
 * nothing that was read counts until source_verify has passed. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "base/os/file.h"
#include "base/status.h"

enum { SOURCE_WINDOW_BYTES = 4096 };

typedef struct Source {
    int64_t size;
    /* The part that is at hand: all of a source in memory, or the piece of a file last looked at.
     */
    const uint8_t *window;
    int64_t window_start, window_size;

    /* The rest is for a file. */
    const char *path;       /* NULL for memory */
    int file;               /* or -1: then `path` has no links, and is opened for each read */
    FileStamp stamp;        /* from when it was first opened */
    uint8_t *window_buffer; /* SOURCE_WINDOW_BYTES, if source_byte is to be used */
    atomic_int failure;     /* the first: 0, an errno value or SOURCE_CHANGED */
} Source;

enum { SOURCE_CHANGED = -1 };

static inline Source source_of_memory(const void *bytes, size_t size) {
    return (Source){(int64_t)size, size ? bytes : "", 0, (int64_t)size, .file = -1};
}

void source_move_window(Source *source, int64_t offset);

/* For parsing. `offset` is below the size. A failure gives zeros, and source_verify reports it. */
static inline uint8_t source_byte(Source *source, int64_t offset) {
    if ((uint64_t)(offset - source->window_start) >= (uint64_t)source->window_size) {
        source_move_window(source, offset);
    }
    return source->window[offset - source->window_start];
}

/* The range lies within the size. `error` may be NULL, since source_verify reports again.
 * Threads may read at once, if each reads more than SOURCE_WINDOW_BYTES. */
Status source_read(Source *source, int64_t offset, void *bytes, int64_t size, Error *error);

/* Where those bytes lie, perhaps misaligned, if the source is memory; otherwise NULL. */
static inline const void *source_address(const Source *source, int64_t offset) {
    return source->path ? NULL : source->window + offset;
}

/* Fails if a read has failed, or if the file has been written to since it was opened. */
Status source_verify(Source *source, Error *error);
