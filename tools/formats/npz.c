/* Reads and writes .npz archives through libzip. */
#include "formats/npz.h"

#include <string.h>
#include <zip.h>

#include "formats/text.h"
#include "formats/zip_sink.h"

static void discard_zip(void *zip) { zip_discard(zip); }

/* Takes over the source and the error. Either may tell of a failure. */
static zip_t *open_source(Scope *scope, zip_source_t *source, int flags, zip_error_t *error) {
    zip_t *zip = source ? zip_open_from_source(source, flags, error) : NULL;
    if (!zip) {
        scope_fail(scope, "cannot open the archive: %s", zip_error_strerror(error));
        zip_source_free(source);
    }
    zip_error_fini(error);
    return zip;
}

static bool list_members(Scope *scope, zip_t *zip, Npz *npz) {
    REQUIRE(zip);
    npz->zip = scope_adopt(scope, zip, discard_zip);
    npz->count = (size_t)zip_get_num_entries(zip, 0);
    if (npz->count > MAX_NPZ_MEMBERS) {
        return scope_fail(scope, "the archive has more than %d members", MAX_NPZ_MEMBERS);
    }
    npz->names = scope_allocate(scope, npz->count, sizeof *npz->names);
    NameTable *seen = name_table_create(scope);
    for (size_t index = 0; index < npz->count; index++) {
        const char *name = zip_get_name(zip, index, 0);
        if (!name) {
            return scope_fail(scope, "the archive is damaged: %s", zip_strerror(zip));
        }
        size_t length = strlen(name) - (text_ends_with(name, ".npy") ? strlen(".npy") : 0);
        npz->names[index] = scope_format(scope, "%.*s", (int)length, name);
        if (name_table_get(seen, npz->names[index]) >= 0) {
            return scope_fail(scope, "the archive holds '%s' twice", npz->names[index]);
        }
        name_table_set(seen, npz->names[index], index);
    }
    return true;
}

bool npz_open(Scope *scope, const char *path, Npz *npz) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_file_create(path, 0, -1, &error);
    return list_members(scope, open_source(scope, source, ZIP_RDONLY, &error), npz);
}

bool npz_open_bytes(Scope *scope, const void *bytes, size_t size, Npz *npz) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_buffer_create(bytes, size, 0, &error);
    return list_members(scope, open_source(scope, source, ZIP_RDONLY, &error), npz);
}

static int64_t read_member(Scope *scope, void *member, void *bytes, size_t size) {
    const size_t most = 1 << 18; /* so that the checksum finds the bytes in cache */
    int64_t count = zip_fread(member, bytes, size < most ? size : most);
    if (count < 0) {
        scope_fail(scope, "the archive is damaged: %s", zip_file_strerror(member));
    }
    return count;
}

static bool read_array(Scope *scope, zip_t *zip, size_t index, Array *array) {
    zip_stat_t status;
    if (zip_stat_index(zip, index, 0, &status) != 0) {
        return scope_fail(scope, "the archive is damaged: %s", zip_strerror(zip));
    }
    /* Only for these two is the expansion bounded, at about a thousandfold. */
    if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE) {
        return scope_fail(scope, "its compression is not one that NumPy writes; save it again "
                                 "with numpy.savez or numpy.savez_compressed");
    }
    zip_file_t *member = zip_fopen_index(zip, index, 0);
    if (!member) {
        return scope_fail(scope, "%s", zip_strerror(zip));
    }
    Stream stream = {read_member, member, status.size};
    char after = 0;
    /* libzip compares the checksum only when it meets the end. */
    int64_t left = npy_read(scope, &stream, array) ? read_member(scope, member, &after, 1) : -1;
    zip_fclose(member);
    return left == 0 || (left > 0 && scope_fail(scope, "there is more data than its shape holds"));
}

bool npz_read(Scope *scope, const Npz *npz, size_t index, Array *array) {
    return read_array(scope, npz->zip, index, array) ||
           scope_blame(scope, "array '%s'", npz->names[index]);
}

/* Members are stored: deflating numbers is slow and gains little. */
static bool add_member(Scope *scope, zip_t *zip, const NamedTensor *named) {
    NpyFile file;
    REQUIRE(npy_encode(scope, named->tensor, &file));
    zip_buffer_fragment_t pieces[] = {{(zip_uint8_t *)file.header.bytes, file.header.length},
                                      {(zip_uint8_t *)file.data.bytes, file.data.length}};
    zip_source_t *source = zip_source_buffer_fragment(zip, pieces, file.data.length ? 2 : 1, 0);
    const char *name = scope_format(scope, "%s.npy", named->name);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) {
        zip_source_free(source);
    }
    return (index >= 0 && zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0) ||
           scope_fail(scope, "array '%s': %s", named->name, zip_strerror(zip));
}

bool npz_write(Scope *scope, const char *path, const NamedTensor *tensors, size_t count) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_sink_create(scope, path, &error);
    zip_t *zip = open_source(scope, source, ZIP_CREATE | ZIP_TRUNCATE, &error);
    REQUIRE(zip);
    bool written = true;
    for (size_t index = 0; written && index < count; index++) {
        written = add_member(scope, zip, &tensors[index]);
    }
    written = written && (zip_close(zip) == 0 || scope_fail(scope, "%s", zip_strerror(zip)));
    if (!written) {
        zip_discard(zip);
    }
    return written;
}
