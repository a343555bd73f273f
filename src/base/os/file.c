/* A model's files are read, never mapped: touching a mapping of a file that has been truncated, as
 * `cp` does first, raises SIGBUS, which a library has no right to handle. */
#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

_Static_assert(OS_PATH_BYTES >= PATH_MAX, "realpath writes that many");

int os_file_open(const char *path, bool is_resolved) {
    int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | (is_resolved ? O_NONBLOCK | O_NOFOLLOW : 0);
    int file = -1;
    do {
        file = open(path, flags);
    } while (file < 0 && errno == EINTR);
    return file;
}

void os_file_close(int file) {
    int cause = errno;
    close(file);
    errno = cause;
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

bool os_file_stamp(int file, FileStamp *stamp) {
    struct stat facts;
    while (fstat(file, &facts) != 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    *stamp = (FileStamp){.kind = S_ISREG(facts.st_mode)    ? FILE_REGULAR
                                 : S_ISFIFO(facts.st_mode) ? FILE_PIPE
                                 : S_ISDIR(facts.st_mode)  ? FILE_FOLDER
                                                           : FILE_OTHER,
                         .size = facts.st_size,
                         .device = facts.st_dev,
                         .inode = facts.st_ino,
                         .links = facts.st_nlink,
                         .mode = facts.st_mode,
                         .written_nanoseconds = nanoseconds(facts.st_mtim),
                         .touched_nanoseconds = nanoseconds(facts.st_ctim)};
    return true;
}

bool file_stamps_agree(const FileStamp *before, const FileStamp *after) {
    /* Deleting a file, renaming another over it and chmod all move ctime, and harm no reader. */
    bool is_touch_explained = before->links != after->links || before->mode != after->mode;
    return before->device == after->device && before->inode == after->inode &&
           before->size == after->size &&
           before->written_nanoseconds == after->written_nanoseconds &&
           (before->touched_nanoseconds == after->touched_nanoseconds || is_touch_explained);
}

bool os_is_regular_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

enum { MILLISECOND = 1000000, LONGEST_TICK_MILLISECONDS = 20 };

bool os_file_stamp_is_reliable(int file, const FileStamp *stamp) {
    const uint32_t tmpfs = 0x01021994, ramfs = 0x858458F6, hugetlbfs = 0x958458F6;
    struct statfs system;
    if (stamp->touched_nanoseconds % MILLISECOND == 0 || fstatfs(file, &system) != 0) {
        return false;
    }
    const uint32_t type = system.f_type;
    return type != tmpfs && type != ramfs && type != hugetlbfs;
}

void os_file_settle(int file, const FileStamp *stamp) {
    /* A write sets the times as it starts. Seeking like this waits for one that is under way. */
    lseek(file, 0, SEEK_DATA);
    /* A write to a mapping sets them only if its page is clean. */
    fdatasync(file);
    /* And they move in ticks, so a write within the same tick would not show. */
    struct timespec now;
    for (int waited = 0;
         waited < LONGEST_TICK_MILLISECONDS && clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 &&
         nanoseconds(now) <= stamp->touched_nanoseconds;
         waited++) {
        nanosleep(&(struct timespec){0, MILLISECOND}, NULL);
    }
}

int64_t os_file_read(int file, int64_t offset, void *bytes, int64_t size) {
    int64_t done = 0;
    while (done < size) {
        char *to = (char *)bytes + done;
        ssize_t count = offset == AT_CURRENT_POSITION ? read(file, to, size - done)
                                                      : pread(file, to, size - done, offset + done);
        if (count == 0) {
            break;
        }
        if (count < 0 && errno != EINTR) {
            return -1;
        }
        done += count > 0 ? count : 0;
    }
    return done;
}

bool os_resolve_path(const char *path, char resolved[OS_PATH_BYTES]) {
    while (!realpath(path, resolved)) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}
