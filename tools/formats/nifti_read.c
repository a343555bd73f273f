/* Reads a NIfTI file into a row-major array, a channel at a time. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "formats/nifti_scan.h"
#include "formats/stream.h"

static bool ends_in_any_case(const char *path, const char *suffix) {
    size_t length = strlen(path);
    return length >= strlen(suffix) && strcasecmp(path + length - strlen(suffix), suffix) == 0;
}

bool nifti_is_compressed(const char *path) { return ends_in_any_case(path, ".nii.gz"); }

bool nifti_is_named(const char *path) {
    return ends_in_any_case(path, ".nii") || nifti_is_compressed(path);
}

#ifdef ONNXRUN_WITH_NIFTI
enum { BLOCK = 1024, MOST_DIMENSIONS = 7, MOST_HEADER_BYTES = 1 << 30 };

typedef struct Reader {
    Scope *scope;
    Stream stream;
    Header header; /* in this machine's byte order */
    bool swaps;
    Scan *scan;
    onnxrun_type type;        /* of the voxels, or of each of their colours */
    int64_t colours, volumes; /* at most one of the two is more than 1 */
    double slope, intercept;  /* the slope is 0 where nothing is scaled */
} Reader;

#define FIELD(reader, name)                                                                        \
    ((reader)->scan->version == 2 ? (reader)->header.two.name : (reader)->header.one.name)

static int64_t read_gzip(Scope *scope, void *file, void *bytes, size_t size) {
    /* zlib notices a missing checksum only if the last byte comes through its own buffer. */
    size -= size > BLOCK;
    errno = 0;
    size_t count = znzread(bytes, 1, size, *(znzFile *)file);
    if (count > size) {
        scope_fail(scope, "%s", errno ? strerror(errno) : "its compressed data is damaged");
        return -1;
    }
    return (int64_t)count;
}

static void close_gzip(void *file) { Xznzclose(file); }

static void release_image(void *image) { nifti_image_free(image); }

static bool read_header(Reader *reader) {
    Scope *scope = reader->scope;
    char *bytes = (char *)&reader->header;
    REQUIRE(stream_read(scope, &reader->stream, bytes, header_size(1), "header"));
    /* A header starts with its size. The other magic strings are those of pairs of files. */
    uint32_t size = reader->header.one.sizeof_hdr;
    reader->swaps = size > UINT16_MAX;
    size = reader->swaps ? __builtin_bswap32(size) : size;
    int version = reader->scan->version = size == header_size(2) ? 2 : 1;
    if (size != header_size(version) ||
        memcmp(FIELD(reader, magic), version == 2 ? "n+2" : "n+1", sizeof "n+1") != 0) {
        return scope_fail(scope, "this is not a NIfTI-1 or NIfTI-2 file that holds its own voxels");
    }
    REQUIRE(stream_read(scope, &reader->stream, bytes + header_size(1), size - header_size(1),
                        "header"));
    if (reader->swaps) {
        swap_nifti_header(bytes, version);
    }
    return true;
}

static bool read_type(Reader *reader) {
    int code = FIELD(reader, datatype);
    reader->colours = code == DT_RGB24 ? 3 : code == DT_RGBA32 ? 4 : 1;
    for (onnxrun_type type = ONNXRUN_FLOAT32; type <= ONNXRUN_COMPLEX128; type++) {
        if (code && nifti_code_of(type) == (reader->colours > 1 ? DT_UINT8 : code)) {
            reader->type = type;
        }
    }
    if (!reader->type) {
        return scope_fail(reader->scope, "its voxels have type %d (%s), which ONNX lacks", code,
                          nifti_datatype_string(code));
    }
    /* A slope of 0 or NaN means that there is none. Colours are never scaled. */
    double slope = FIELD(reader, scl_slope);
    reader->intercept = FIELD(reader, scl_inter);
    bool scales = isfinite(slope) && (slope != 1 || reader->intercept != 0) && reader->colours == 1;
    reader->slope = scales ? slope : 0;
    if (reader->slope != 0 && (!isfinite(reader->intercept) || element_kind(reader->type) == 'c')) {
        return scope_fail(reader->scope, "its %s voxels cannot be scaled by %g, plus %g",
                          onnxrun_type_name(reader->type), slope, reader->intercept);
    }
    return true;
}

static bool read_sizes(Reader *reader) {
    Scope *scope = reader->scope;
    int64_t rank = FIELD(reader, dim[0]);
    if (rank < 1 || rank > MOST_DIMENSIONS) {
        return scope_fail(scope, "its header gives %" PRId64 " axes, not 1 to %d", rank,
                          MOST_DIMENSIONS);
    }
    int64_t sizes[MOST_DIMENSIONS];
    int64_t bytes = reader->colours * (int64_t)sizeof(double[2]);
    int channel_axes = reader->colours > 1;
    bool fits = true;
    reader->volumes = 1;
    for (int axis = 0; axis < MOST_DIMENSIONS; axis++) {
        sizes[axis] = axis < rank ? FIELD(reader, dim[1 + axis]) : 1;
        fits = fits && sizes[axis] > 0 && !__builtin_mul_overflow(bytes, sizes[axis], &bytes);
        if (axis >= SPACE_AXES && sizes[axis] > 1) {
            channel_axes++;
            reader->volumes = sizes[axis];
        }
    }
    if (!fits || channel_axes > 1) {
        return scope_fail(scope, "its header gives the sizes %s, %s",
                          describe_shape(scope, (int)rank, sizes, NULL),
                          fits ? "with more than one axis that could be the channels"
                               : "which no scan can have");
    }
    memcpy(reader->scan->sizes, sizes, sizeof reader->scan->sizes);
    reader->scan->rank = rank < SPACE_AXES ? (int)rank : SPACE_AXES;
    return true;
}

/* Passes over extensions. The format puts the voxels of a smaller offset right after the header. */
static bool find_voxels(Reader *reader) {
    double offset = FIELD(reader, vox_offset + 0.0);
    if (!(offset <= MOST_HEADER_BYTES)) {
        return scope_fail(reader->scope, "its header puts the voxels at byte %g", offset);
    }
    char ignored[BLOCK];
    size_t left = (size_t)fmax(offset - (double)header_size(reader->scan->version), EXTENDER_BYTES);
    for (size_t size = 0; left > 0; left -= size) {
        size = left < BLOCK ? left : BLOCK;
        REQUIRE(stream_read(reader->scope, &reader->stream, ignored, size, "list of extensions"));
    }
    return true;
}

/* The model is taken to have a batch and channels, unless it has too few axes for that. */
static void choose_shape(const Reader *reader, int wanted_rank, onnxrun_value *value) {
    Scan *scan = reader->scan;
    int64_t channels = reader->colours * reader->volumes;
    while (scan->rank > 1 && scan->sizes[scan->rank - 1] == 1 && wanted_rank > 0 &&
           scan->rank + 2 > wanted_rank) {
        scan->rank--;
    }
    scan->rank += scan->rank < SPACE_AXES && scan->rank + 3 == wanted_rank;
    int leading = wanted_rank - scan->rank;
    leading = leading == 1 || (leading == 0 && channels == 1) ? leading : 2;
    int64_t *shape = scope_allocate(reader->scope, 2 + SPACE_AXES, sizeof *shape);
    shape[0] = 1;
    shape[1] = channels;
    memcpy(shape + 2, scan->sizes, sizeof scan->sizes);
    value->shape = shape + 2 - leading;
    value->rank = leading + scan->rank;
}

/* Scaling is in float64, so each value is rounded once. */
static bool store_scaled(const Reader *reader, char *to, onnxrun_type type, const char *from,
                         size_t count) {
    for (size_t start = 0; start < count; start += BLOCK) {
        size_t length = count - start < BLOCK ? count - start : BLOCK;
        double values[BLOCK];
        onnxrun_convert(values, ONNXRUN_FLOAT64, from + start * onnxrun_type_size(reader->type),
                        reader->type, length, NULL);
        bool overflows = false;
        for (size_t index = 0; index < length; index++) {
            double value = values[index] * reader->slope + reader->intercept;
            overflows |=
                isfinite(values[index]) && isinf(type == ONNXRUN_FLOAT32 ? (float)value : value);
            values[index] = value;
        }
        if (overflows) {
            return scope_fail(reader->scope, "its scaled values are too large for %s",
                              onnxrun_type_name(type));
        }
        onnxrun_convert(to + start * onnxrun_type_size(type), type, values, ONNXRUN_FLOAT64, length,
                        NULL);
    }
    return true;
}

/* In the file, the colours change fastest, and then X. */
static bool read_volume(Reader *reader, Scope *temporary, char *to, onnxrun_type type) {
    const int64_t *sizes = reader->scan->sizes;
    const int64_t shape[] = {reader->colours, sizes[0], sizes[1], sizes[2]};
    onnxrun_value volume = {reader->type, 1 + SPACE_AXES, shape};
    size_t count = element_count(&volume);
    size_t size = onnxrun_type_size(volume.type);
    void *bytes = stream_take(temporary, &reader->stream, count * size, "volume");
    size_t parts = element_kind(volume.type) == 'c' ? 2 : 1;
    if (bytes && reader->swaps && size > 1) {
        nifti_swap_Nbytes((int64_t)(count * parts), (int)(size / parts), bytes);
    }
    volume.data = bytes;
    if (!bytes || !array_from_fortran_order(temporary, &volume)) {
        return scope_fail(reader->scope, "%s", temporary->error.message);
    }
    if (reader->slope != 0) {
        return store_scaled(reader, to, type, volume.data, count);
    }
    if (type == volume.type) {
        memcpy(to, volume.data, count * size);
        return true;
    }
    return onnxrun_convert(to, type, volume.data, volume.type, count, &reader->scope->error) ==
           ONNXRUN_OK;
}

static bool read_voxels(Reader *reader, onnxrun_type wanted, onnxrun_value *value) {
    bool scales = reader->slope != 0;
    bool as_float32 = wanted == ONNXRUN_FLOAT32 && (scales || onnxrun_type_size(reader->type) <= 2);
    value->type = as_float32 ? ONNXRUN_FLOAT32 : scales ? ONNXRUN_FLOAT64 : reader->type;
    size_t volume_bytes = element_count(value) / reader->volumes * onnxrun_type_size(value->type);
    char *data = scope_reserve(reader->scope, reader->volumes, volume_bytes);
    value->data = data;
    bool succeeded = data || scope_blame(reader->scope, "%s", describe_value(reader->scope, value));
    for (int64_t index = 0; succeeded && index < reader->volumes; index++) {
        Scope temporary = {.memory_limit = reader->scope->memory_limit};
        succeeded = read_volume(reader, &temporary, data + index * volume_bytes, value->type);
        scope_end(&temporary);
    }
    return succeeded;
}

/* gzip's checksum comes last, so this reads on to it, past any padding. */
static bool check_end(Reader *reader, znzFile *file) {
    char ignored[BLOCK];
    REQUIRE(read_gzip(reader->scope, file, ignored, sizeof ignored) >= 0);
    return Xznzclose(file) == 0 ||
           scope_fail(reader->scope, "the file is cut short: its checksum is missing");
}

bool nifti_read(Scope *scope, const char *path, const onnxrun_port *port, Array *array) {
    znzFile *file = scope_adopt(scope, scope_allocate(scope, 1, sizeof(znzFile)), close_gzip);
    *file = znzopen(path, "rb", true); /* which reads plain files too */
    REQUIRE(*file || scope_fail(scope, "%s", strerror(errno)));
    Scan *scan = scope_allocate(scope, 1, sizeof *scan);
    Reader reader = {scope, {read_gzip, file, UNKNOWN_SIZE}, .scan = scan};
    REQUIRE(read_header(&reader) && read_type(&reader) && read_sizes(&reader) &&
            find_voxels(&reader));
    nifti_set_debug_level(0);
    nifti_image *image = scan->version == 2 ? nifti_convert_n2hdr2nim(reader.header.two, NULL)
                                            : nifti_convert_n1hdr2nim(reader.header.one, NULL);
    REQUIRE(image || scope_fail(scope, "its header is not valid"));
    scan->image = scope_adopt(scope, image, release_image);
    *array = (Array){.scan = scan};
    choose_shape(&reader, port->rank, &array->value);
    return read_voxels(&reader, port->type, &array->value) && check_end(&reader, file);
}
#else
bool nifti_read(Scope *scope, const char *path, const onnxrun_port *port, Array *array) {
    (void)path, (void)port, (void)array;
    return fail_without_nifti(scope);
}
#endif
