/* Tells builds apart by the linker's build ID of the library or program that holds this code. */
#include <link.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/os/cache.h"

typedef ElfW(Phdr) Segment;

static const char *segment_bytes(const struct dl_phdr_info *object, const Segment *segment) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers */
    return (const char *)(object->dlpi_addr + segment->p_vaddr);
}

static bool hash_build_id(const char *notes, const Segment *segment, uint64_t *digest) {
    const int64_t alignment = maximum((int64_t)segment->p_align, 4);
    for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= segment->p_filesz;) {
        const ElfW(Nhdr) *note = (const void *)(notes + offset);
        offset += round_up((int64_t)sizeof *note + note->n_namesz, alignment);
        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof "GNU") {
            *digest = hash_bytes(*digest, notes + offset, note->n_descsz);
            return true;
        }
        offset += round_up(note->n_descsz, alignment);
    }
    return false;
}

/* Without an ID, all that the object cannot write stands for it. */
static int hash_if_ours(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    uint64_t *digest = context;
    const Segment *end = object->dlpi_phdr + object->dlpi_phnum;
    bool is_ours = false;
    bool is_known = false;
    for (const Segment *segment = object->dlpi_phdr; segment < end; segment++) {
        is_ours |=
            segment->p_type == PT_LOAD &&
            (uintptr_t)hash_if_ours - object->dlpi_addr - segment->p_vaddr < segment->p_memsz;
    }
    for (const Segment *segment = object->dlpi_phdr; is_ours && segment < end; segment++) {
        is_known |= segment->p_type == PT_NOTE &&
                    hash_build_id(segment_bytes(object, segment), segment, digest);
    }
    for (const Segment *segment = object->dlpi_phdr; is_ours && !is_known && segment < end;
         segment++) {
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R) {
            *digest = hash_bytes(*digest, segment_bytes(object, segment), segment->p_filesz);
        }
    }
    return is_ours;
}

uint64_t os_user_and_build(void) {
    uint64_t digest = hash_number(0, geteuid());
    dl_iterate_phdr(hash_if_ours, &digest);
    return digest;
}
