/* Maps files, and keeps external data inside the model's folder. */
#include "parser/decode/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_PIPE_BYTES = 64 << 10 };

static Status system_failure(const Files *files, const char *action) {
    return error_set(files->store->error, ONNXRUN_SYSTEM_ERROR, "cannot %s the file: %m", action);
}

static Status map_file(const Files *files, int descriptor, size_t size, MappedFile *file) {
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (bytes == MAP_FAILED) {
        return system_failure(files, "map");
    }
    file->bytes = bytes;
    file->size = size;
    return ONNXRUN_OK;
}

static Status grow_pipe_buffer(const Files *files, MappedFile *file) {
    if (file->size > MAX_MESSAGE_BYTES) {
        return error_set(files->store->error, ONNXRUN_LIMIT_EXCEEDED,
                         "the pipe holds more than protobuf's limit of 2 GiB");
    }
    int64_t capacity = clamp(2 * (int64_t)file->size, FIRST_PIPE_BYTES, MAX_MESSAGE_BYTES + 1);
    Buffer *larger = buffer_acquire(files->store->buffers, capacity);
    if (!larger) {
        return error_out_of_memory(files->store->error);
    }
    file->bytes = memcpy(larger->bytes, file->bytes, file->size);
    buffer_release(file->buffer);
    file->buffer = larger;
    return ONNXRUN_OK;
}

static Status read_pipe(const Files *files, int descriptor, MappedFile *file) {
    for (;;) {
        if (!file->buffer || file->size == file->buffer->capacity) {
            TRY(grow_pipe_buffer(files, file));
        }
        ssize_t count =
            read(descriptor, file->buffer->bytes + file->size, file->buffer->capacity - file->size);
        if (count <= 0) {
            return count == 0 ? ONNXRUN_OK : system_failure(files, "read");
        }
        file->size += count;
    }
}

static Status open_file(const Files *files, const char *path, bool may_be_pipe, MappedFile **file) {
    *file = store_allocate(files->store, 1, sizeof **file);
    if (!*file) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    **file = (MappedFile){.bytes = (const uint8_t *)"", .next = files->model->files};
    files->model->files = *file;

    /* Opening a pipe waits for its writer, unless told not to. */
    int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | (may_be_pipe ? 0 : O_NONBLOCK | O_NOFOLLOW);
    int descriptor = open(path, flags);
    if (descriptor < 0) {
        return system_failure(files, "open");
    }
    struct stat facts;
    Status status = ONNXRUN_OK;
    if (fstat(descriptor, &facts) != 0) {
        status = system_failure(files, "examine");
    } else if (S_ISREG(facts.st_mode)) {
        status = map_file(files, descriptor, facts.st_size, *file);
    } else if (may_be_pipe && S_ISFIFO(facts.st_mode)) {
        status = read_pipe(files, descriptor, *file);
    } else {
        status = error_set(files->store->error, ONNXRUN_INVALID_MODEL, "this is %s",
                           S_ISDIR(facts.st_mode) ? "a folder, not a file" : "not a regular file");
    }
    close(descriptor);
    return status;
}

static char *folder_of(Region *region, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? region_format(region, "%.*s", (int)(slash - path) + 1, path)
                 : region_text(region, ".");
}

Status files_open_model(Files *files, const char *path, const MappedFile **file) {
    MappedFile *opened = NULL;
    TRY(open_file(files, path, true, &opened));
    *file = opened;
    if (!opened->buffer) {
        files->linked_path = path;
        files->folder = folder_of(files->scratch, path);
        return files->folder ? ONNXRUN_OK : error_out_of_memory(files->store->error);
    }
    return ONNXRUN_OK;
}

static bool has_parent_component(const char *location) {
    for (const char *dots = strstr(location, ".."); dots; dots = strstr(dots + 1, "..")) {
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0')) {
            return true;
        }
    }
    return false;
}

/* Whether `path` is under the folder that the first `length` characters of `folder` name. */
static bool lies_under(const char *path, const char *folder, size_t length) {
    length -= length > 0 && folder[length - 1] == '/';
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* The Hugging Face cache links both a model and its data into one folder elsewhere, so the folder
 * of the model's real path counts as well. */
static bool is_confined(const Files *files, const char *real_path) {
    char root[PATH_MAX];
    if (realpath(files->folder, root) && lies_under(real_path, root, strlen(root))) {
        return true;
    }
    return files->linked_path && realpath(files->linked_path, root) &&
           lies_under(real_path, root, strrchr(root, '/') - root);
}

static Status open_external(Files *files, const char *location, MappedFile **file) {
    Error *error = files->store->error;
    if (!files->folder) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "a model from memory or a pipe has no folder: load it from its file, or "
                         "set external_data_folder");
    }
    if (location[0] == '\0' || location[0] == '/' || has_parent_component(location)) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the location must be a relative path without '..'");
    }
    const char *joined = region_format(files->scratch, "%s/%s", files->folder, location);
    if (!joined) {
        return error_out_of_memory(error);
    }
    char real_path[PATH_MAX];
    if (!realpath(joined, real_path)) {
        return system_failure(files, "find");
    }
    *file = table_find(&files->opened, real_path);
    if (*file) {
        return ONNXRUN_OK;
    }
    if (!is_confined(files, real_path)) {
        return error_set(error, ONNXRUN_INVALID_MODEL, "a link leads out of the model's folder");
    }
    TRY(open_file(files, real_path, false, file));
    const char *key = region_text(files->scratch, real_path);
    return key ? table_put(&files->opened, key, *file, error) : error_out_of_memory(error);
}

static const char *external_entry(const Onnx__TensorProto *tensor, const char *key) {
    const char *value = NULL;
    for (size_t index = 0; index < tensor->n_external_data; index++) {
        if (strcmp(text_or_empty(tensor->external_data[index]->key), key) == 0) {
            value = tensor->external_data[index]->value;
        }
    }
    return value;
}

/* Leaves *number alone if there is no such entry. */
static Status external_number(const Onnx__TensorProto *tensor, const char *key, uint64_t *number,
                              Error *error) {
    const char *text = external_entry(tensor, key);
    if (!text) {
        return ONNXRUN_OK;
    }
    if (text[0] == '\0' || text[strspn(text, "0123456789")] != '\0') {
        return error_set(error, ONNXRUN_INVALID_MODEL, "the %s '%.40s' is not a count of bytes",
                         key, text);
    }
    *number = strtoull(text, NULL, 10);
    return ONNXRUN_OK;
}

static Status find_payload(Files *files, const Onnx__TensorProto *tensor, const char *location,
                           Payload *payload) {
    Error *error = files->store->error;
    MappedFile *file = NULL;
    TRY(open_external(files, location, &file));
    uint64_t offset = 0;
    uint64_t length = payload->size;
    TRY(external_number(tensor, "offset", &offset, error));
    TRY(external_number(tensor, "length", &length, error));
    length = length ? length : payload->size;
    if (files_is_lfs_pointer(file->bytes, file->size)) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "this is a Git LFS pointer, not the data: run 'git lfs pull'");
    }
    if (offset > file->size || length > file->size - offset) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "offset %" PRIu64 " and length %" PRIu64
                         " reach past the end of the file, which has %zu bytes",
                         offset, length, file->size);
    }
    *payload = (Payload){file->bytes + offset, length};
    return ONNXRUN_OK;
}

Status files_external_payload(Files *files, const Onnx__TensorProto *tensor, Payload *payload) {
    const char *location = text_or_empty(external_entry(tensor, "location"));
    return error_prefix(files->store->error, find_payload(files, tensor, location, payload),
                        "external data '%.300s'", location);
}

bool files_is_lfs_pointer(const uint8_t *bytes, size_t size) {
    static const char start[] = "version https://git-lfs";
    return size >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

void parsed_model_drop_pages(const ParsedModel *model, const void *data, size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    for (const MappedFile *file = model->files; file && size >= page; file = file->next) {
        size_t offset = (uintptr_t)data - (uintptr_t)file->bytes;
        if (!file->buffer && offset < file->size && size <= file->size - offset) {
            size_t lead = offset % page;
            madvise((void *)(file->bytes + offset - lead), lead + size, MADV_DONTNEED);
            return;
        }
    }
}

void parsed_model_unmap(ParsedModel *model) {
    for (const MappedFile *file = model->files; file; file = file->next) {
        if (file->buffer) {
            buffer_release(file->buffer);
        } else if (file->size > 0) {
            munmap((void *)file->bytes, file->size);
        }
    }
    model->files = NULL;
}
