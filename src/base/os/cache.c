/* See cache.h. No locks are waited for, so a process that hangs or dies holds up no other. */
#include "base/os/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/os/file.h"

enum { PATH_BYTES = OS_PATH_BYTES + 64, PIECES_PER_CALL = 256 };

typedef struct Header {
    _Alignas(MEMORY_ALIGNMENT) uint64_t name;
    uint64_t part, contents;
    int64_t size, sparse_bytes; /* of the file */
    /* The file's mtime, which is set to a moment in the past. So any later write shows, although
     * nobody reads all of an entry to check it. */
    int64_t sealed_seconds;
} Header;

static void entry_path(char path[PATH_BYTES], const CacheKey *key, uint64_t part, const char *end) {
    snprintf(path, PATH_BYTES, "%s/%016" PRIx64 "-%016" PRIx64 CACHE_SUFFIX "%s", key->folder,
             key->name, part, end);
}

bool os_cache_make_folder(const char *folder, char *resolved) {
    if (os_resolve_path(folder, resolved)) {
        return true;
    }
    int cause = errno; /* that the folders below a failure are missing explains nothing */
    for (size_t end = 1; end <= strlen(folder) && end < OS_PATH_BYTES; end++) {
        if (folder[end] == '/' || folder[end] == '\0') {
            snprintf(resolved, OS_PATH_BYTES, "%.*s", (int)end, folder);
            cause = mkdir(resolved, S_IRWXU) == 0 || errno != ENOENT ? errno : cause;
        }
    }
    const bool exists = os_resolve_path(folder, resolved);
    errno = cause;
    return exists;
}

/* ---- Reading --------------------------------------------------------------------------------- */

void os_cache_remove(const CacheKey *key, uint64_t part) {
    char path[PATH_BYTES];
    entry_path(path, key, part, "");
    remove(path);
}

static bool is_sound(int file, const CacheKey *key, uint64_t part, Header *header) {
    struct stat facts;
    return fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid() &&
           !(facts.st_mode & (S_IWGRP | S_IWOTH)) &&
           os_file_read(file, 0, header, sizeof *header) == sizeof *header &&
           header->name == key->name && header->part == part && header->size == facts.st_size &&
           header->sealed_seconds == facts.st_mtim.tv_sec && facts.st_mtim.tv_nsec == 0;
}

static int64_t dense_bytes(const Header *header) {
    return round_up(header->size - header->sparse_bytes, sysconf(_SC_PAGESIZE));
}

static bool map_file(int file, const Header *header, CacheEntry *entry) {
    char *mapping = mmap(NULL, header->size, PROT_READ, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) {
        return false;
    }
    const int64_t dense = dense_bytes(header);
    madvise(mapping, minimum(dense, header->size), MADV_HUGEPAGE);
    if (dense < header->size) {
        madvise(mapping + dense, header->size - dense, MADV_RANDOM);
    }
    /* The time of access says which entries to remove first, however the disk is mounted. */
    futimens(file, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    *entry = (CacheEntry){mapping + sizeof *header, header->size - (int64_t)sizeof *header,
                          header->contents};
    return true;
}

bool os_cache_map(const CacheKey *key, uint64_t part, CacheEntry *entry) {
    char path[PATH_BYTES];
    entry_path(path, key, part, "");
    const int file = os_file_open(path, true);
    Header header;
    const bool is_foreign =
        file < 0 ? errno == ELOOP || errno == EACCES : !is_sound(file, key, part, &header);
    const bool mapped = file >= 0 && !is_foreign && map_file(file, &header, entry);
    if (file >= 0) {
        os_file_close(file);
    }
    if (is_foreign) {
        remove(path);
        errno = EPERM;
    }
    return mapped;
}

void os_cache_unmap(const CacheEntry *entry) {
    munmap((char *)entry->bytes - sizeof(Header), entry->size + sizeof(Header));
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* Many pieces go in one call, since Linux then keeps the file in huge pages, which map at once. */
static bool write_pieces(int file, const Header *header, const CachePiece *pieces, int64_t count) {
    const CachePiece start = {header, sizeof *header};
    for (int64_t next = -1, done = 0; next < count;) {
        struct iovec batch[PIECES_PER_CALL];
        const int length = (int)minimum(count - next, PIECES_PER_CALL);
        for (int index = 0; index < length; index++) {
            const CachePiece *piece = next + index < 0 ? &start : &pieces[next + index];
            const int64_t skipped = index == 0 ? done : 0;
            batch[index] = (struct iovec){(char *)piece->bytes + skipped, piece->size - skipped};
        }
        int64_t written = writev(file, batch, length);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        written = maximum(written, 0);
        for (int index = 0; index < length && written >= (int64_t)batch[index].iov_len; index++) {
            written -= (int64_t)batch[index].iov_len;
            next++;
            done = 0;
        }
        done += written;
    }
    return true;
}

/* Passing the limit on the size of files raises a signal. And a cache must not fill a disk. */
static bool may_write(int file, int64_t size) {
    struct rlimit limit;
    struct statvfs disk;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)size > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    if (fstatvfs(file, &disk) == 0 && disk.f_blocks &&
        (uint64_t)size > disk.f_bavail / 2 * disk.f_frsize) {
        errno = ENOSPC;
        return false;
    }
    return true;
}

/* The data is on the disk before the entry has its name, in case the power fails. */
static bool seal(int file, const Header *header) {
    const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, {header->sealed_seconds}};
    if (fchmod(file, S_IRUSR) != 0 || futimens(file, times) != 0 || fsync(file) != 0) {
        return false;
    }
    posix_fadvise(file, dense_bytes(header), 0, POSIX_FADV_DONTNEED);
    return true;
}

/* Replacing a rival's entry would leave its readers with a copy of their own. Some file systems,
 * such as NFS, can only do that. */
static bool publish(const char *draft, const char *path) {
    const unsigned no_replace = 1; /* not every C library has the call, or the flag's name */
    return syscall(SYS_renameat2, AT_FDCWD, draft, AT_FDCWD, path, no_replace) == 0 ||
           (errno != EEXIST && rename(draft, path) == 0);
}

bool os_cache_write(const CacheKey *key, uint64_t part, const CachePiece *pieces, int64_t count,
                    int64_t sparse_bytes, Allocator *allocator) {
    Header header;
    memset(&header, 0, sizeof header);
    header.name = key->name, header.part = part, header.contents = key->contents;
    header.size = sizeof header, header.sparse_bytes = sparse_bytes;
    header.sealed_seconds = time(NULL) / 2 * 2 - 2; /* some file systems count in twos */
    for (int64_t index = 0; index < count; index++) {
        header.size += pieces[index].size;
    }
    char draft[PATH_BYTES];
    char path[PATH_BYTES];
    entry_path(draft, key, part, ".XXXXXX");
    entry_path(path, key, part, "");
    const int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    /* The lock tells others that the draft's writer is alive, and the size what room it needs. */
    flock(file, LOCK_EX | LOCK_NB);
    const bool is_whole = os_cache_make_room(key, header.size, allocator) &&
                          may_write(file, header.size) && ftruncate(file, header.size) == 0 &&
                          write_pieces(file, &header, pieces, count) && seal(file, &header);
    const bool is_published = is_whole && publish(draft, path);
    const int cause = errno;
    if (!is_published) {
        unlink(draft);
    }
    close(file);
    errno = cause;
    return is_published || (is_whole && cause == EEXIST);
}
