/* Reading files. A function that fails leaves the cause in errno. None fails because a signal was
 * handled meanwhile. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { OS_PATH_BYTES = 4096 };

typedef enum FileKind { FILE_REGULAR, FILE_PIPE, FILE_FOLDER, FILE_OTHER } FileKind;

/* What stat says: enough to tell later whether a file is the same, with the same contents. */
typedef struct FileStamp {
    FileKind kind;
    int64_t size;
    uint64_t device, inode, links, mode;
    int64_t written_nanoseconds; /* mtime, which a writer can set back */
    int64_t touched_nanoseconds; /* ctime, which it cannot */
} FileStamp;

/* Gives a descriptor, or -1. With `is_resolved`, the path must not end in a link, and a pipe is not
 * waited for. */
int os_file_open(const char *path, bool is_resolved);
void os_file_close(int file);

bool os_file_stamp(int file, FileStamp *stamp);
bool file_stamps_agree(const FileStamp *before, const FileStamp *after);

/* Whether the path leads to one. This opens nothing, which would disturb a pipe. */
bool os_is_regular_file(const char *path);

/* Whether the stamp will still tell of a change much later. It does not where times are coarse or
 * made up, as in disk images, nor in a file system in memory, which misses writes to mappings. */
bool os_file_stamp_is_reliable(int file, const FileStamp *stamp);

/* Sees to it that any write from now on changes the stamp. */
void os_file_settle(int file, const FileStamp *stamp);

enum { AT_CURRENT_POSITION = -1 };

/* Gives the number of bytes read, which is less than `size` only at the file's end, or -1. */
int64_t os_file_read(int file, int64_t offset, void *bytes, int64_t size);

/* The absolute path without links. */
bool os_resolve_path(const char *path, char resolved[OS_PATH_BYTES]);
