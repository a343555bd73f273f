/* Reading from streams, and the two plain kinds: files and memory. */
#include "formats/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

typedef struct OpenFile {
    FILE *file;
    struct stat when_opened;
} OpenFile;

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* `cp -p` sets mtime back, but cannot set ctime. Deleting the file or renaming another over it also
 * moves ctime, and does no harm. */
static bool has_changed(const OpenFile *open) {
    const struct stat *before = &open->when_opened;
    struct stat now;
    return S_ISREG(before->st_mode) && fstat(fileno(open->file), &now) == 0 &&
           (now.st_size != before->st_size || !same_time(now.st_mtim, before->st_mtim) ||
            (now.st_nlink == before->st_nlink && !same_time(now.st_ctim, before->st_ctim)));
}

static int64_t read_file(Scope *scope, void *source, void *bytes, size_t size) {
    const OpenFile *open = source;
    size_t count = fread(bytes, 1, size, open->file);
    if (ferror(open->file)) {
        scope_fail(scope, "%s", strerror(errno));
        return -1;
    }
    if (has_changed(open)) {
        scope_fail(scope, "the file changed while it was read");
        return -1;
    }
    return (int64_t)count;
}

static void close_file(void *file) { fclose(file); }

bool stream_open(Scope *scope, const char *path, Stream *stream) {
    OpenFile *open = scope_allocate(scope, 1, sizeof *open);
    const struct stat *status = &open->when_opened;
    open->file = fopen(path, "rb");
    if (!open->file || fstat(fileno((FILE *)scope_adopt(scope, open->file, close_file)),
                             &open->when_opened) != 0) {
        return scope_fail(scope, "%s", strerror(errno));
    }
    *stream = (Stream){read_file, open,
                       S_ISREG(status->st_mode) ? (uint64_t)status->st_size : UNKNOWN_SIZE};
    return true;
}

int stream_peek_file(const Stream *stream) {
    FILE *file = ((const OpenFile *)stream->source)->file;
    return ungetc(getc(file), file);
}

static int64_t read_bytes(Scope *scope, void *source, void *bytes, size_t size) {
    (void)scope;
    onnxrun_string *rest = source;
    size = size < rest->length ? size : rest->length;
    memcpy(bytes, rest->bytes, size);
    *rest = (onnxrun_string){rest->bytes + size, rest->length - size};
    return (int64_t)size;
}

Stream stream_of_bytes(Scope *scope, const void *bytes, size_t size) {
    onnxrun_string *rest = scope_allocate(scope, 1, sizeof *rest);
    *rest = (onnxrun_string){bytes, size};
    return (Stream){read_bytes, rest, size};
}

/* Reads until *filled reaches `size`, or the stream ends. */
static bool fill(Scope *scope, Stream *stream, char *bytes, size_t size, size_t *filled) {
    int64_t count = 1;
    while (*filled < size && count > 0) {
        count = stream->read(scope, stream->source, bytes + *filled, size - *filled);
        REQUIRE(count >= 0);
        *filled += count;
        bool is_counted = stream->remaining != UNKNOWN_SIZE && stream->remaining >= (uint64_t)count;
        stream->remaining = is_counted ? stream->remaining - count : UNKNOWN_SIZE;
    }
    return true;
}

static bool fail_short(Scope *scope, const char *what, size_t needed, uint64_t found) {
    return scope_fail(scope, "the file is cut short: its %s needs %zu bytes, but has %" PRIu64,
                      what, needed, found);
}

bool stream_read(Scope *scope, Stream *stream, void *bytes, size_t size, const char *what) {
    size_t filled = 0;
    REQUIRE(fill(scope, stream, bytes, size, &filled));
    return filled == size || fail_short(scope, what, size, filled);
}

void *stream_take(Scope *scope, Stream *stream, size_t size, const char *what) {
    if (size > stream->remaining) {
        fail_short(scope, what, size, stream->remaining);
        return NULL;
    }
    void *bytes = scope_reserve(scope, size, 1);
    return bytes && stream_read(scope, stream, bytes, size, what) ? bytes : NULL;
}

bool stream_take_rest(Scope *scope, Stream *stream, size_t limit, onnxrun_string *contents) {
    *contents = (onnxrun_string){"", 0};
    /* One byte more than is expected shows the end without a second round. */
    size_t capacity = stream->remaining == UNKNOWN_SIZE ? BUFSIZ : stream->remaining + 1;
    while (capacity - 1 <= limit) {
        char *bytes = scope_reserve(scope, capacity, 1);
        REQUIRE(bytes);
        contents->bytes = memcpy(bytes, contents->bytes, contents->length);
        REQUIRE(fill(scope, stream, bytes, capacity, &contents->length));
        if (contents->length < capacity) {
            return true;
        }
        capacity *= 2;
    }
    return scope_fail(scope, "the file is past the limit of %zu bytes", limit);
}
