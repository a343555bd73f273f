/* Looking into folders. */
#pragma once

#include "command/options.h"

bool is_folder(const char *path);

/* The paths of the entries whose names match a shell pattern, in natural order. */
bool list_folder(Scope *scope, const char *folder, const char *pattern, Words *paths);
