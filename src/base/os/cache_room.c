/* Keeps a cache folder within its limit. It touches only this user's files with the names that
 * entries have, so the folder may hold anything else. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/os/cache.h"
#include "base/region.h"

enum {
    ENTRY_NAME_LENGTH = 2 * CACHE_DIGITS + sizeof CACHE_SUFFIX,
    DRAFT_NAME_LENGTH = ENTRY_NAME_LENGTH + sizeof ".XXXXXX" - 1,
    /* An empty draft may be one that its writer has yet to lock. */
    LOCKING_SECONDS = 60,
};

typedef struct Candidate {
    struct timespec used;
    int64_t size;
    char name[ENTRY_NAME_LENGTH + 1];
} Candidate;

typedef struct Survey {
    Region region;
    Candidate *candidates; /* for removal */
    int64_t count;
    int64_t bytes, fixed_bytes; /* of all files, and of those that are no candidates */
} Survey;

static bool has_our_name(const char *name) {
    static const char digits[] = "0123456789abcdef";
    const size_t length = strlen(name);
    return (length == ENTRY_NAME_LENGTH || length == DRAFT_NAME_LENGTH) &&
           strspn(name, digits) == CACHE_DIGITS && name[CACHE_DIGITS] == '-' &&
           strspn(name + CACHE_DIGITS + 1, digits) == CACHE_DIGITS &&
           strncmp(name + 2L * CACHE_DIGITS + 1, CACHE_SUFFIX, strlen(CACHE_SUFFIX)) == 0;
}

/* Removes a draft whose writer was killed. */
static bool remove_if_abandoned(int folder, const char *name, const struct stat *facts) {
    const bool is_old = time(NULL) - facts->st_ctim.tv_sec > LOCKING_SECONDS;
    const int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) {
        return false;
    }
    const bool is_abandoned = (facts->st_size > 0 || is_old) &&
                              (flock(file, LOCK_SH | LOCK_NB) == 0 || (is_old && errno != EAGAIN));
    close(file);
    return is_abandoned && unlinkat(folder, name, 0) == 0;
}

/* The model's own entries are no candidates, or its parts would keep pushing each other out. */
static bool survey_file(Survey *survey, const CacheKey *key, int folder, const char *name) {
    struct stat facts;
    if (!has_our_name(name) || fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(facts.st_mode) || facts.st_uid != geteuid()) {
        return true;
    }
    const bool is_draft = name[ENTRY_NAME_LENGTH];
    if (is_draft && remove_if_abandoned(folder, name, &facts)) {
        return true;
    }
    survey->bytes += facts.st_size;
    if (is_draft || strtoull(name, NULL, 16) == key->name) {
        survey->fixed_bytes += facts.st_size;
        return true;
    }
    survey->candidates =
        region_grow(&survey->region, survey->candidates, survey->count, sizeof(Candidate));
    if (survey->candidates) {
        Candidate *candidate = &survey->candidates[survey->count++];
        *candidate = (Candidate){facts.st_atim, facts.st_size};
        memcpy(candidate->name, name, sizeof candidate->name);
    }
    return survey->candidates;
}

static int compare_uses(const void *first, const void *second) {
    const struct timespec *a = &((const Candidate *)first)->used;
    const struct timespec *b = &((const Candidate *)second)->used;
    return a->tv_sec != b->tv_sec ? (a->tv_sec > b->tv_sec ? 1 : -1)
                                  : (int)(a->tv_nsec - b->tv_nsec);
}

/* Gives an errno value. Processes that have mapped a removed entry keep it until they end. */
static int make_room(Survey *survey, const CacheKey *key, DIR *folder, int64_t size) {
    for (const struct dirent *file = NULL; (file = readdir(folder));) {
        if (!survey_file(survey, key, dirfd(folder), file->d_name)) {
            return ENOMEM;
        }
    }
    if (survey->fixed_bytes + size > key->limit) {
        return EDQUOT;
    }
    if (survey->candidates) {
        qsort(survey->candidates, survey->count, sizeof(Candidate), compare_uses);
    }
    for (int64_t index = 0; index < survey->count && survey->bytes + size > key->limit; index++) {
        unlinkat(dirfd(folder), survey->candidates[index].name, 0);
        survey->bytes -= survey->candidates[index].size;
    }
    return 0;
}

bool os_cache_make_room(const CacheKey *key, int64_t size, Allocator *allocator) {
    DIR *folder = opendir(key->folder);
    if (!folder) {
        return false;
    }
    Survey survey = {{allocator}};
    const int cause = make_room(&survey, key, folder, size);
    region_release(&survey.region);
    closedir(folder);
    errno = cause;
    return cause == 0;
}
