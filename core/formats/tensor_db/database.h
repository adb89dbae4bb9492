/* Reads an SQLite database that may be damaged or crafted, and that its owner may be writing. */
#ifndef FX_CORE_FORMATS_TENSOR_DB_DATABASE_H
#define FX_CORE_FORMATS_TENSOR_DB_DATABASE_H

#include <sqlite3.h>

#include "core/base/input.h"

#define FX_DATABASE_MAGIC "SQLite format 3"

typedef fx_status fx_database_fn(void *user, sqlite3 *db, uint64_t file_size, fx_error *err);

/* Calls `read` until one call has seen a single committed state, and returns that call's status.
 * So `read` must start afresh each time. `input` is the open file that `path` names. */
fx_status fx_database_read(const fx_input *input, const char *path, fx_database_fn *read,
                           void *user, fx_error *err);

/* Turns the result of a call of SQLite's into a status. */
fx_status fx_database_check(sqlite3 *db, int code, fx_error *err);

#endif
