/* No lock is taken: OpenFL's write fails after waiting five seconds for one, and a reader can be
 * slow, or stopped. Instead, a reading counts only if no write overlapped it. SQLite has a journal
 * for as long as the file is half written, and counts its commits in the file's header. */
#include "core/formats/tensor_db/database.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/context.h"
#include "core/base/limits.h"

enum {
    PATIENCE_SECONDS = 60,
    PAUSE_MS = 20,
    LONGEST_TEXT = 2 * FX_MAX_NAME, /* Of a statement or a value. Blobs are read in pieces. */
    PAGE_SIZE_AT = 16,
    HEADER_SIZE = 28,             /* Up to the end of the count of commits. */
    WRITERS_BYTE = (1 << 30) + 1, /* SQLite locks this while it has a transaction. */
};

typedef struct {
    fx_input file; /* Borrowed, with its size and time as of now. */
    uint8_t header[HEADER_SIZE];
} stamp;

fx_status fx_database_check(sqlite3 *db, int code, fx_error *err)
{
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return FX_OK;
    if (code == SQLITE_NOMEM)
        return fx_out_of_memory(err);
    if (code == SQLITE_ERROR)
        return fx_fail_with_hint(err, FX_ERR_DATA, "'man fx-formats' lists what fx reads",
                                 "it is an SQLite database, but not OpenFL's tensor.db: %s",
                                 sqlite3_errmsg(db));
    return fx_fail(err, code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? FX_ERR_IO : FX_ERR_DATA,
                   "SQLite says: %s", sqlite3_errmsg(db));
}

static fx_status take_stamp(const fx_input *input, stamp *now, fx_error *err)
{
    struct stat info;
    if (fstat(input->fd, &info) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot examine the file");
    now->file = *input;
    now->file.size = (uint64_t)info.st_size;
    now->file.modified = info.st_mtim;
    return fx_input_read(&now->file, 0, now->header, HEADER_SIZE, err);
}

static bool still_holds(const stamp *then)
{
    uint8_t header[HEADER_SIZE];
    fx_error ignored;
    return fx_input_read(&then->file, 0, header, HEADER_SIZE, &ignored) == FX_OK &&
           memcmp(header, then->header, HEADER_SIZE) == 0 &&
           fx_input_check_unchanged(&then->file, &ignored) == FX_OK;
}

/* A journal starts with zeros until SQLite is about to touch the database. */
static bool has_journal(const char *path)
{
    static const char *const suffixes[] = {"-journal", "-wal"};
    uint8_t first = 0;
    for (size_t i = 0; i < FX_COUNT(suffixes) && !first; i++) {
        char name[PATH_MAX + sizeof "-journal"];
        fx_input journal = {0};
        fx_error ignored;
        snprintf(name, sizeof name, "%s%s", path, suffixes[i]);
        if (fx_input_open(&journal, name, &ignored) == FX_OK)
            fx_input_read(&journal, 0, &first, 1, &ignored);
        fx_input_release(&journal);
    }
    return first != 0;
}

static bool has_writer(const fx_input *input)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = WRITERS_BYTE, .l_len = 1};
    return fcntl(input->fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static int spend_step(void *steps)
{
    return (*(uint64_t *)steps)-- == 0;
}

/* Leaves the file's schema nothing to run, and no way to run for long. */
static int distrust(sqlite3 *db, uint64_t *steps)
{
    sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_drop_modules(db, NULL);
    sqlite3_limit(db, SQLITE_LIMIT_LENGTH, LONGEST_TEXT);
    sqlite3_limit(db, SQLITE_LIMIT_SQL_LENGTH, LONGEST_TEXT);
    sqlite3_limit(db, SQLITE_LIMIT_FUNCTION_ARG, 0);
    sqlite3_progress_handler(db, 1, spend_step, steps);
    return sqlite3_exec(db, "PRAGMA cell_size_check=1; PRAGMA mmap_size=0; PRAGMA cache_size=-2000",
                        NULL, NULL, NULL);
}

static fx_status read_once(const stamp *now, const char *path, fx_database_fn *read, void *user,
                           fx_error *err)
{
    /* SQLite would fill up a last page with zeros. The size of a page is a power of two, stored
     * big-endian, and 65,536 is stored as 1: so it is the little-endian number times 256. */
    uint64_t page_size = fx_load(now->header + PAGE_SIZE_AT, 2) << 8;
    if (page_size && now->file.size % page_size)
        return fx_reject(err, "it ends in the middle of a page");

    fx_buf uri = {0};
    fx_buf_puts(&uri, "file:");
    for (const uint8_t *c = (const uint8_t *)path; *c; c++)
        fx_buf_printf(&uri, isalnum(*c) || *c == '/' ? "%c" : "%%%02x", *c);
    fx_buf_puts(&uri, "?immutable=1");

    sqlite3 *db = NULL;
    uint64_t steps = now->file.size; /* A row takes far more bytes than steps. */
    const char *name = fx_buf_text(&uri);
    int code = uri.failed
                   ? SQLITE_NOMEM
                   : sqlite3_open_v2(name, &db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL);
    fx_status st = fx_database_check(db, code == SQLITE_OK ? distrust(db, &steps) : code, err);
    if (st == FX_OK)
        st = read(user, db, now->file.size, err);
    sqlite3_close(db);
    fx_buf_release(&uri);
    return st;
}

fx_status fx_database_read(const fx_input *input, const char *path, fx_database_fn *read,
                           void *user, fx_error *err)
{
    char real[PATH_MAX]; /* The journal lies beside the file, and not beside a link to it. */
    if (!input->is_file)
        return fx_reject(err, "it is an SQLite database, which fx reads only from a file");
    if (!realpath(input->spool ? input->spool : path, real))
        return fx_fail_errno(err, FX_ERR_IO, "cannot find the file again");

    for (double start = fx_seconds(); fx_seconds() - start < PATIENCE_SECONDS;) {
        stamp before;
        FX_TRY(take_stamp(input, &before, err));
        if (!has_journal(real)) {
            fx_status st = read_once(&before, real, read, user, err);
            if (!has_journal(real) && still_holds(&before))
                return st;
            *err = (fx_error){0};
        } else if (!has_writer(input) && has_journal(real) && still_holds(&before)) {
            return fx_fail_with_hint(
                err, FX_ERR_DATA,
                "let SQLite mend it from its journal: python3 -c 'import sqlite3, sys; "
                "sqlite3.connect(sys.argv[1]).execute(\"pragma schema_version\")' FILE",
                "its writer was stopped in the middle of a write");
        }
        poll(NULL, 0, PAUSE_MS);
    }
    return fx_fail_with_hint(err, FX_ERR_IO, "try again while the sites are training",
                             "it was written to again and again for %d seconds", PATIENCE_SECONDS);
}
