/* Writes a tensor as a NIfTI file that lies in space where a scan does. Of the scan's header it
 * takes only the geometry: descriptions and extensions may name a patient, and are about other
 * values. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "formats/nifti_scan.h"

#ifdef ONNXRUN_WITH_NIFTI
enum { PIECE_BYTES = 1 << 20 };

/* How many of the scan's voxels lie along one of the output's, or 0 if they are no scaled copy.
 * Sizes that do not divide have been rounded. */
static double voxel_ratio(int64_t scan_size, int64_t size) {
    double exact = (double)scan_size / (double)size;
    double ratio = exact > 1 ? round(exact) : 2 / round(2 / exact);
    bool fits = fabs((double)scan_size / ratio - (double)size) < 1 && (size > 1 || scan_size == 1);
    return fits ? ratio : 0;
}

/* The same field of view in voxels of another size: the centre of the first one moves. */
static void resample(nifti_dmat44 *affine, const double *ratios) {
    for (int row = 0; row < SPACE_AXES; row++) {
        for (int axis = 0; axis < SPACE_AXES; axis++) {
            affine->m[row][3] += affine->m[row][axis] * (ratios[axis] - 1) / 2;
            affine->m[row][axis] *= ratios[axis];
        }
    }
}

static nifti_image placed_like(const nifti_image *scan, const double *ratios) {
    nifti_image image = {.dx = scan->dx * ratios[0],
                         .dy = scan->dy * ratios[1],
                         .dz = scan->dz * ratios[2],
                         .dt = 1,
                         .du = 1,
                         .dv = 1,
                         .dw = 1,
                         .nu = 1,
                         .nv = 1,
                         .nw = 1,
                         .scl_slope = 1,
                         .qform_code = scan->qform_code,
                         .sform_code = scan->sform_code,
                         .quatern_b = scan->quatern_b,
                         .quatern_c = scan->quatern_c,
                         .quatern_d = scan->quatern_d,
                         .qfac = scan->qfac,
                         .qto_xyz = scan->qto_xyz,
                         .sto_xyz = scan->sto_xyz,
                         .xyz_units = scan->xyz_units,
                         .nifti_type = NIFTI_FTYPE_NIFTI1_1};
    resample(&image.qto_xyz, ratios);
    resample(&image.sto_xyz, ratios);
    image.qoffset_x = image.qto_xyz.m[0][3];
    image.qoffset_y = image.qto_xyz.m[1][3];
    image.qoffset_z = image.qto_xyz.m[2][3];
    return image;
}

/* Of the axes before the scan's, one may hold channels. They become the file's fourth axis. */
static bool describe(Scope *scope, const onnxrun_value *tensor, const Scan *scan,
                     nifti_image *image) {
    int leading = tensor->rank - scan->rank;
    int64_t sizes[SPACE_AXES] = {1, 1, 1};
    double ratios[SPACE_AXES] = {1, 1, 1};
    int64_t channels = 1;
    bool fits = leading >= 0 && element_count(tensor) > 0;
    for (int axis = 0; fits && axis < tensor->rank; axis++) {
        int64_t size = tensor->shape[axis];
        if (axis < leading) {
            fits = size == 1 || channels == 1;
            channels *= size;
        } else {
            sizes[axis - leading] = size;
            ratios[axis - leading] = voxel_ratio(scan->sizes[axis - leading], size);
            fits = ratios[axis - leading] > 0;
        }
    }
    if (!fits) {
        return scope_fail(scope, "%s does not cover a scan of %s voxels; use -o FILE.npy",
                          describe_value(scope, tensor),
                          describe_shape(scope, scan->rank, scan->sizes, NULL));
    }
    *image = placed_like(scan->image, ratios);
    int64_t rank = scan->image->ndim < scan->rank ? scan->rank : scan->image->ndim;
    image->ndim = channels > 1 ? SPACE_AXES + 1 : rank < SPACE_AXES ? rank : SPACE_AXES;
    image->nx = sizes[0];
    image->ny = sizes[1];
    image->nz = sizes[2];
    image->nt = channels;
    return true;
}

/* A type of NIfTI's that holds every value of this one. */
static onnxrun_type stored_type(onnxrun_type type) {
    char kind = element_kind(type);
    return nifti_code_of(type) ? type
           : kind == 'f'       ? ONNXRUN_FLOAT32
           : kind == 'i'       ? ONNXRUN_INT8
                               : ONNXRUN_UINT8;
}

static bool write_bytes(Scope *scope, const NiftiFile *file, znzFile stream, const char *bytes,
                        size_t size) {
    for (size_t piece = 0; size > 0; bytes += piece, size -= piece) {
        piece = size < PIECE_BYTES ? size : PIECE_BYTES;
        REQUIRE(!file->should_stop() || scope_fail(scope, "writing was interrupted"));
        REQUIRE(znzwrite(bytes, 1, piece, stream) == piece ||
                scope_fail(scope, "%s", strerror(errno)));
    }
    return true;
}

/* In the scan's version, unless the sizes need the second. */
static bool write_header(Scope *scope, const NiftiFile *file, znzFile stream, nifti_image *image,
                         int version) {
    version = (image->nx | image->ny | image->nz | image->nt) > INT16_MAX ? 2 : version;
    image->iname_offset = (int64_t)header_size(version) + EXTENDER_BYTES;
    Header header;
    int problem = version == 2 ? nifti_convert_nim2n2hdr(image, &header.two)
                               : nifti_convert_nim2n1hdr(image, &header.one);
    REQUIRE(!problem || scope_fail(scope, "the NIfTI library cannot make its header"));
    if (version == 2) {
        memcpy(header.two.magic, "n+2\0\r\n\032\n",
               sizeof header.two.magic); /* the library's is short */
    }
    return write_bytes(scope, file, stream, (char *)&header, header_size(version)) &&
           write_bytes(scope, file, stream, (char[EXTENDER_BYTES]){0}, EXTENDER_BYTES);
}

/* Row-major X, Y, Z is column-major Z, Y, X, whose row-major form is the file's. */
static bool write_volume(Scope *scope, const NiftiFile *file, znzFile stream,
                         onnxrun_value volume) {
    size_t count = element_count(&volume);
    onnxrun_type type = stored_type(volume.type);
    if (type != volume.type) {
        void *converted = scope_reserve(scope, count, onnxrun_type_size(type));
        REQUIRE(converted && onnxrun_convert(converted, type, volume.data, volume.type, count,
                                             &scope->error) == ONNXRUN_OK);
        volume = (onnxrun_value){type, volume.rank, volume.shape, converted};
    }
    return array_from_fortran_order(scope, &volume) &&
           write_bytes(scope, file, stream, volume.data, count * onnxrun_type_size(type));
}

bool nifti_write(Scope *scope, const NiftiFile *file, const onnxrun_value *tensor,
                 const Scan *scan) {
    REQUIRE(tensor->type != ONNXRUN_STRING || scope_fail(scope, "NIfTI holds no strings"));
    nifti_image image = {0};
    REQUIRE(describe(scope, tensor, scan, &image));
    image.datatype = nifti_code_of(stored_type(tensor->type));
    image.nbyper = (int)onnxrun_type_size(stored_type(tensor->type));
    /* The fastest level: others take many times as long, and save little. */
    znzFile stream = znzopen(file->path, file->compressed ? "wb1" : "wb", file->compressed);
    REQUIRE(stream || scope_fail(scope, "%s", strerror(errno)));
    bool succeeded = write_header(scope, file, stream, &image, scan->version);
    onnxrun_value volume = {tensor->type, SPACE_AXES, (int64_t[]){image.nz, image.ny, image.nx},
                            tensor->data};
    for (int64_t channel = 0; succeeded && channel < image.nt; channel++) {
        Scope temporary = {.memory_limit = scope->memory_limit};
        succeeded = write_volume(&temporary, file, stream, volume) ||
                    scope_fail(scope, "%s", temporary.error.message);
        scope_end(&temporary);
        volume.data =
            (const char *)volume.data + element_count(&volume) * onnxrun_type_size(volume.type);
    }
    bool closed = Xznzclose(&stream) == 0;
    return succeeded && (closed || scope_fail(scope, "%s", strerror(errno)));
}
#else
bool nifti_write(Scope *scope, const NiftiFile *file, const onnxrun_value *tensor,
                 const Scan *scan) {
    (void)file, (void)tensor, (void)scan;
    return fail_without_nifti(scope);
}
#endif
