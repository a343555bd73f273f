/* Opens a model's files, and keeps external data inside the model's folder. */
#include "parser/decode/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

enum {
    DIGEST_CHUNK_BYTES = 16 << 10,
    FIRST_PIPE_BYTES = 64 << 10,
    /* A model may have a file for each weight, and a process only 1,024 descriptors. Files past
     * these are opened again for each read. */
    MAX_OPEN_FILES = 16,
};

Files files_start(Store *store, Region *scratch, ParsedModel *model,
                  const onnxrun_model_options *options) {
    return (Files){store,
                   scratch,
                   model,
                   options->external_data_folder,
                   .opened = {scratch},
                   .located = {scratch},
                   .digests = options->cache_folder};
}

static Status system_failure(const Files *files, const char *action) {
    return error_set(files->store->error, ONNXRUN_SYSTEM_ERROR, "cannot %s the file: %m", action);
}

static Status add_file(const Files *files, Source source, ModelFile **file) {
    *file = store_allocate(files->store, 1, sizeof **file);
    if (!*file) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    **file = (ModelFile){source, .next = files->model->files};
    files->model->files = *file;
    return ONNXRUN_OK;
}

static Status grow_pipe_buffer(const Files *files, ModelFile *file) {
    const Source *source = &file->source;
    if (source->size > MAX_MESSAGE_BYTES) {
        return error_set(files->store->error, ONNXRUN_LIMIT_EXCEEDED,
                         "the pipe holds more than protobuf's limit of 2 GiB");
    }
    int64_t capacity = clamp(2 * source->size, FIRST_PIPE_BYTES, MAX_MESSAGE_BYTES + 1);
    Buffer *larger = buffer_acquire(files->store->buffers, capacity);
    if (!larger) {
        return error_out_of_memory(files->store->error);
    }
    memcpy(larger->bytes, source->window, source->size);
    buffer_release(file->buffer);
    file->buffer = larger;
    return ONNXRUN_OK;
}

static Status read_pipe(const Files *files, int descriptor, ModelFile *file) {
    do {
        TRY(grow_pipe_buffer(files, file));
        int64_t size = file->source.size;
        int64_t count = os_file_read(descriptor, AT_CURRENT_POSITION, file->buffer->bytes + size,
                                     (int64_t)file->buffer->capacity - size);
        if (count < 0) {
            return system_failure(files, "read");
        }
        file->source = source_of_memory(file->buffer->bytes, size + count);
    } while (file->source.size == (int64_t)file->buffer->capacity);
    return ONNXRUN_OK;
}

/* Of the file's identity and times where those can be relied on, and otherwise of all its bytes. */
static uint64_t digest_file(const Files *files, int descriptor, const FileStamp *stamp) {
    if (os_file_stamp_is_reliable(descriptor, stamp)) {
        if (files->settles) {
            os_file_settle(descriptor, stamp);
        }
        const uint64_t facts[] = {stamp->device, stamp->inode, stamp->size,
                                  stamp->written_nanoseconds, stamp->touched_nanoseconds};
        return hash_bytes(0, facts, sizeof facts);
    }
    char chunk[DIGEST_CHUNK_BYTES];
    uint64_t digest = 0;
    for (int64_t offset = 0; offset < stamp->size; offset += sizeof chunk) {
        digest = hash_bytes(digest, chunk,
                            maximum(os_file_read(descriptor, offset, chunk, sizeof chunk), 0));
    }
    return digest;
}

/* `path` must last as long as loading does. */
static Status open_file(Files *files, const char *path, bool is_external, ModelFile **file) {
    TRY(add_file(files, source_of_memory(NULL, 0), file));
    int descriptor = os_file_open(path, is_external);
    if (descriptor < 0) {
        return system_failure(files, "open");
    }
    FileStamp stamp;
    Status status = ONNXRUN_OK;
    if (!os_file_stamp(descriptor, &stamp)) {
        status = system_failure(files, "examine");
    } else if (stamp.kind == FILE_REGULAR) {
        bool stays_open = ++files->file_count <= MAX_OPEN_FILES;
        (*file)->source = (Source){
            .size = stamp.size, .path = path, .file = stays_open ? descriptor : -1, .stamp = stamp};
        (*file)->digest = files->digests ? digest_file(files, descriptor, &stamp) : 0;
    } else if (!is_external && stamp.kind == FILE_PIPE) {
        status = read_pipe(files, descriptor, *file);
    } else {
        status =
            error_set(files->store->error, ONNXRUN_INVALID_MODEL, "this is %s",
                      stamp.kind == FILE_FOLDER ? "a folder, not a file" : "not a regular file");
    }
    if ((*file)->source.file < 0) {
        os_file_close(descriptor);
    }
    return status;
}

static char *folder_of(Region *region, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? region_format(region, "%.*s", (int)(slash - path) + 1, path)
                 : region_text(region, ".");
}

Status files_open_model(Files *files, const char *path, Source **source) {
    ModelFile *file = NULL;
    TRY(open_file(files, path, false, &file));
    *source = &file->source;
    files->model->contents = file->digest;
    if (file->buffer) {
        return ONNXRUN_OK;
    }
    file->source.window_buffer = store_allocate(files->store, SOURCE_WINDOW_BYTES, 1);
    files->linked_path = path;
    files->folder = folder_of(files->scratch, path);
    return files->folder && file->source.window_buffer ? ONNXRUN_OK
                                                       : error_out_of_memory(files->store->error);
}

Status files_adopt_bytes(Files *files, const void *bytes, size_t size, Source **source) {
    ModelFile *file = NULL;
    TRY(add_file(files, source_of_memory(bytes, size), &file));
    *source = &file->source;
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
    char root[OS_PATH_BYTES];
    if (os_resolve_path(files->folder, root) && lies_under(real_path, root, strlen(root))) {
        return true;
    }
    return files->linked_path && os_resolve_path(files->linked_path, root) &&
           lies_under(real_path, root, strrchr(root, '/') - root);
}

static Status open_external(Files *files, const char *location, ModelFile **file) {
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
    char real_path[OS_PATH_BYTES];
    if (!os_resolve_path(joined, real_path)) {
        return system_failure(files, "find");
    }
    *file = table_find(&files->opened, real_path);
    if (*file) {
        return ONNXRUN_OK;
    }
    if (!is_confined(files, real_path)) {
        return error_set(error, ONNXRUN_INVALID_MODEL, "a link leads out of the model's folder");
    }
    const char *path = region_text(&files->store->region, real_path);
    const char *name = region_text(&files->store->region, location);
    if (!path || !name) {
        return error_out_of_memory(error);
    }
    TRY(open_file(files, path, true, file));
    (*file)->location = name;
    if (files_is_lfs_pointer(&(*file)->source)) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "this is a Git LFS pointer, not the data: run 'git lfs pull'");
    }
    return table_put(&files->opened, path, *file, error);
}

/* Each location counts by itself, since two that lead to one file may not do so for ever. */
static Status locate(Files *files, const char *location, ModelFile **file) {
    *file = table_find(&files->located, location);
    if (*file) {
        return ONNXRUN_OK;
    }
    TRY(open_external(files, location, file));
    ParsedModel *model = files->model;
    Region *region = &files->store->region;
    const char *name = region_text(region, location);
    model->locations = region_grow(region, model->locations, model->location_count, sizeof name);
    TRY(name && model->locations ? ONNXRUN_OK : error_out_of_memory(files->store->error));
    model->locations[model->location_count++] = name;
    model->contents = hash_number(model->contents, (*file)->digest);
    return table_put(&files->located, name, *file, files->store->error);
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
    ModelFile *file = NULL;
    TRY(locate(files, location, &file));
    uint64_t offset = 0;
    uint64_t length = payload->size;
    TRY(external_number(tensor, "offset", &offset, error));
    TRY(external_number(tensor, "length", &length, error));
    length = length ? length : payload->size;
    uint64_t size = file->source.size;
    if (offset > size || length > size - offset) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "offset %" PRIu64 " and length %" PRIu64
                         " reach past the end of the file, which has %" PRIu64 " bytes",
                         offset, length, size);
    }
    *payload = (Payload){&file->source, (int64_t)offset, length};
    return ONNXRUN_OK;
}

Status files_external_payload(Files *files, const Onnx__TensorProto *tensor, Payload *payload) {
    const char *location = text_or_empty(external_entry(tensor, "location"));
    return error_prefix(files->store->error, find_payload(files, tensor, location, payload),
                        "external data '%.300s'", location);
}

bool files_is_lfs_pointer(Source *source) {
    static const char expected[] = "version https://git-lfs";
    char start[sizeof expected - 1];
    return source->size >= (int64_t)sizeof start &&
           source_read(source, 0, start, sizeof start, NULL) == ONNXRUN_OK &&
           memcmp(start, expected, sizeof start) == 0;
}

Status parsed_model_examine(Store *store, const char *path, const onnxrun_model_options *options,
                            ParsedModel *model) {
    const ParsedModel before = *model;
    model->locations = NULL;
    model->location_count = 0;
    model->contents = 0;
    Region scratch = {.allocator = store->region.allocator};
    Files files = files_start(store, &scratch, model, options);
    Source *source = NULL;
    Status status = path ? files_open_model(&files, path, &source) : ONNXRUN_OK;
    for (int64_t index = 0; status == ONNXRUN_OK && index < before.location_count; index++) {
        ModelFile *file = NULL;
        status = locate(&files, before.locations[index], &file);
    }
    region_release(&scratch);
    return status;
}

Status parsed_model_close(ParsedModel *model, Status status, Error *error) {
    for (ModelFile *file = model->files; file; file = file->next) {
        Status verdict = source_verify(&file->source, error);
        if (verdict != ONNXRUN_OK) {
            status = file->location
                         ? error_prefix(error, verdict, "external data '%.300s'", file->location)
                         : verdict;
        }
        if (file->source.file >= 0) {
            os_file_close(file->source.file);
        }
        buffer_release(file->buffer);
    }
    model->files = NULL;
    return status;
}
