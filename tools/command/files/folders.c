/* Folder listings that a scope owns. */
#include "command/files/folders.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool list_folder(Scope *scope, const char *folder, const char *pattern, Words *paths) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    REQUIRE(count >= 0 || scope_fail_system(scope, folder));
    *paths = (Words){0};
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int index = 0; index < count; index++) {
        const char *name = entries[index]->d_name;
        if (fnmatch(pattern, name, FNM_PERIOD) == 0) {
            words_add(scope, paths, scope_format(scope, "%s%s%s", folder, separator, name));
        }
        free(entries[index]);
    }
    free(entries);
    return true;
}
