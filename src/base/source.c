/* Reads from a file that may change, and remembers the first thing that went wrong. */
#include "base/source.h"

#include <errno.h>
#include <string.h>

#include "base/arithmetic.h"

/* These give a value for Source.failure. */
static int compare_stamp(const Source *source, int file) {
    FileStamp now;
    if (!os_file_stamp(file, &now)) {
        return errno;
    }
    return file_stamps_agree(&source->stamp, &now) ? 0 : SOURCE_CHANGED;
}

static int read_open_file(int file, int64_t offset, void *bytes, int64_t size) {
    int64_t count = os_file_read(file, offset, bytes, size);
    return count < 0 ? errno : count < size ? SOURCE_CHANGED : 0;
}

static int read_file(const Source *source, int64_t offset, void *bytes, int64_t size) {
    if (source->file >= 0) {
        return read_open_file(source->file, offset, bytes, size);
    }
    int file = os_file_open(source->path, true);
    if (file < 0) {
        return errno;
    }
    int failure = read_open_file(file, offset, bytes, size);
    failure = failure ? failure : compare_stamp(source, file);
    os_file_close(file);
    return failure;
}

static Status report(const Source *source, Error *error) {
    if (source->failure == SOURCE_CHANGED) {
        return error_set(error, ONNXRUN_SYSTEM_ERROR, "the file changed while it was read");
    }
    if (source->failure) {
        errno = source->failure;
        return error_set(error, ONNXRUN_SYSTEM_ERROR, "cannot read the file: %m");
    }
    return ONNXRUN_OK;
}

void source_move_window(Source *source, int64_t offset) {
    int64_t size = minimum(source->size - offset, SOURCE_WINDOW_BYTES);
    if (!source->failure) {
        source->failure = read_file(source, offset, source->window_buffer, size);
    }
    if (source->failure) {
        memset(source->window_buffer, 0, size);
    }
    source->window = source->window_buffer;
    source->window_start = offset;
    source->window_size = size;
}

static bool is_at_hand(const Source *source, int64_t offset, int64_t size) {
    return offset >= source->window_start &&
           offset + size <= source->window_start + source->window_size;
}

Status source_read(Source *source, int64_t offset, void *bytes, int64_t size, Error *error) {
    if (size == 0) {
        return report(source, error);
    }
    /* Small constants come in the order of the file, so one system call serves many. */
    if (!is_at_hand(source, offset, size) && source->window_buffer && size <= SOURCE_WINDOW_BYTES) {
        source_move_window(source, offset);
    }
    if (is_at_hand(source, offset, size)) {
        memcpy(bytes, source->window + (offset - source->window_start), size);
    } else if (!source->failure) {
        atomic_compare_exchange_strong(&source->failure, &(int){0},
                                       read_file(source, offset, bytes, size));
    }
    return report(source, error);
}

Status source_verify(Source *source, Error *error) {
    if (source->file >= 0 && !source->failure) {
        source->failure = compare_stamp(source, source->file);
    }
    return report(source, error);
}
