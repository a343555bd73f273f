/* An empty file for libzip to write an archive into. Its own file source writes 4 KB at a time,
 * which takes longer than all the rest of saving an array. */
#pragma once

#include <zip.h>

#include "formats/scope.h"

/* NULL on failure, which `error` then explains. The file must exist, and be empty. */
zip_source_t *zip_sink_create(Scope *scope, const char *path, zip_error_t *error);
