/* The parser's stages: decode the bytes, read the graph, lower it. */
#include "parser/parser.h"

#include <ctype.h>
#include <string.h>

#include "parser/lower/lower.h"
#include "parser/read/reader.h"

/* Names the commonest results of a failed download, none of which decodes as a model. */
static const char *describe_impostor(Source *source) {
    static const uint8_t byte_order_mark[] = {0xEF, 0xBB, 0xBF};
    uint8_t bytes[SOURCE_WINDOW_BYTES] = {0};
    size_t size = minimum(source->size, sizeof bytes);
    source_read(source, 0, bytes, (int64_t)size, NULL);
    if (size == 0) {
        return "the file is empty";
    }
    if (files_is_lfs_pointer(source)) {
        return "this is a Git LFS pointer, not the model: run 'git lfs pull', or download the file";
    }
    size_t start = size >= 3 && memcmp(bytes, byte_order_mark, 3) == 0 ? 3 : 0;
    while (start < size && isspace(bytes[start])) {
        start++;
    }
    if (size - start > 1 && bytes[start] == '<' &&
        (isalpha(bytes[start + 1]) || bytes[start + 1] == '!' || bytes[start + 1] == '?')) {
        return "this is an HTML page, not a model: download the raw file";
    }
    if (size >= 4 && memcmp(bytes, "PK\3\4", 4) == 0) {
        return "this is a zip archive, such as a PyTorch checkpoint, not an ONNX model";
    }
    if (size >= 8 && memcmp(bytes + 4, "ORTM", 4) == 0) {
        return "this is in ONNX Runtime's own .ort format: use the .onnx file that it was made "
               "from";
    }
    if (size >= 6 && memcmp(bytes, "\x93NUMPY", 6) == 0) {
        return "this is a NumPy array, not a model: name the model first";
    }
    return NULL;
}

static Status decode_model(const Files *files, Source *source, const Onnx__ModelProto **proto) {
    Error *error = files->store->error;
    ProtobufCMessage *message = NULL;
    Status status =
        wire_decode(files->scratch, &onnx__model_proto__descriptor, source, &message, error);
    *proto = (const Onnx__ModelProto *)message;
    if (status == ONNXRUN_OK && !(*proto)->graph) {
        status = error_set(error, ONNXRUN_INVALID_MODEL, "not an ONNX model: it has no graph");
    }
    const char *impostor = status == ONNXRUN_INVALID_MODEL ? describe_impostor(source) : NULL;
    return impostor ? error_set(error, status, "%s", impostor) : status;
}

static Status read_model(Files *files, Source *source, const onnxrun_model_options *options) {
    const Onnx__ModelProto *proto = NULL;
    TRY(decode_model(files, source, &proto));
    Store *store = files->store;
    Reader reader = {.store = store,
                     .error = store->error,
                     .scratch = files->scratch,
                     .tensors = {store, files},
                     .ir_version = proto->ir_version,
                     .allows_newer_opsets = options->try_newer_opset || options->describe_only,
                     .functions = {files->scratch},
                     .shared_constants = {files->scratch, .by_address = true}};
    TRY(read_metadata(store, proto, &files->model->metadata));
    TRY(index_opsets(&reader, proto->opset_import, proto->n_opset_import, &reader.opsets));
    TRY(index_functions(&reader, proto));
    TRY(graph_create(store, &files->model->graph));
    Body body = {files->model->graph};
    Scope scope = {&body, {files->scratch}};
    TRY(read_graph(&reader, &scope, proto->graph));
    return read_ports(&reader, &scope, proto->graph, options, files->model);
}

/* CANN's old Clip makes float32 of any type, whatever the file declares of what follows it. */
static void retype_outputs(ParsedModel *model) {
    for (int index = 0; index < model->graph->output_count; index++) {
        onnxrun_port *port = &model->outputs[index];
        if (port->kind == ONNXRUN_TENSOR && model->graph->outputs[index]->type == ONNXRUN_FLOAT32) {
            port->type = ONNXRUN_FLOAT32;
        }
    }
}

/* Reads the file at `path`, or without one, `bytes`. */
static Status parse(Store *store, const char *path, const void *bytes, size_t size,
                    const onnxrun_model_options *options, ParsedModel *model) {
    static const onnxrun_model_options defaults = {0};
    options = options ? options : &defaults;
    Region scratch = {.allocator = store->region.allocator};
    Files files = files_start(store, &scratch, model, options);
    files.settles = files.digests;
    Source *source = NULL;
    Status status = path ? files_open_model(&files, path, &source)
                         : files_adopt_bytes(&files, bytes, size, &source);
    if (status == ONNXRUN_OK) {
        status = read_model(&files, source, options);
    }
    region_release(&scratch);
    TRY(status);
    TRY(lower_model(model->graph, options));
    if (options->cann_strict) {
        retype_outputs(model);
    }
    return ONNXRUN_OK;
}

Status parse_model_file(Store *store, const char *path, const onnxrun_model_options *options,
                        ParsedModel *model) {
    return parse(store, path, NULL, 0, options, model);
}

Status parse_model_bytes(Store *store, const void *bytes, size_t size,
                         const onnxrun_model_options *options, ParsedModel *model) {
    return parse(store, NULL, bytes, size, options, model);
}
