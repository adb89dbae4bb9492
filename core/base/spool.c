/* Copies a stream to a file. The file keeps a name, since HDF5 refuses one that has none. */
#include "core/base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/outfile.h"
#include "core/base/temporary.h"
#include "core/base/text.h"

enum { MAX_NAME_ATTEMPTS = 10000, PIECE = 1 << 16 };

bool fx_is_stream(const char *path)
{
    struct stat info;
    return fx_streq(path, "-") ||
           (stat(path, &info) == 0 && (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode)));
}

fx_status fx_spool_create(fx_input *input, fx_error *err)
{
    const char *folder = fx_temporary_folder();
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
        char *path;
        if (asprintf(&path, "%s/.fx-input.%d-%d.tmp", folder, (int)getpid(), attempt) < 0)
            return fx_out_of_memory(err);
        int fd = fx_temporary_create(path, 0600), cause = errno;
        if (fd >= 0) {
            *input = (fx_input){.is_file = true, .fd = fd, .spool = path};
            return FX_OK;
        }
        free(path);
        errno = cause;
        if (cause != EEXIST)
            break;
    }
    return fx_fail_errno(err, FX_ERR_IO, "cannot create a file in '%s'", folder);
}

fx_status fx_spool_append(fx_input *input, const uint8_t *piece, size_t size, fx_error *err)
{
    if (!fx_write_all(input->fd, FX_CURRENT_POSITION, (fx_span){piece, size})) {
        fx_status st = fx_fail_errno(err, FX_ERR_IO, "cannot keep a copy in '%s'", input->spool);
        fx_error_hint(err, "set TMPDIR to a folder with room for the model");
        return st;
    }
    input->size += size;
    return FX_OK;
}

fx_status fx_spool_finish(fx_input *input, fx_error *err)
{
    struct stat info;
    if (fstat(input->fd, &info) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot examine '%s'", input->spool);
    input->modified = info.st_mtim;
    return FX_OK;
}

static fx_status copy(fx_input *input, int from, fx_error *err)
{
    uint8_t piece[PIECE];
    FX_TRY(fx_spool_create(input, err));
    for (ssize_t got; (got = read(from, piece, sizeof piece)) != 0;) {
        if (got > 0)
            FX_TRY(fx_spool_append(input, piece, (size_t)got, err));
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = from, .events = POLLIN}, 1, -1);
        else if (errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "read failed");
    }
    FX_TRY(fx_spool_finish(input, err));
    if (input->size == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "check the command that feeds it; a pipe can be read only once",
                                 "nothing came through it");
    return FX_OK;
}

fx_status fx_input_spool(fx_input *input, const char *path, fx_error *err)
{
    bool is_standard = fx_streq(path, "-") || fx_streq(path, "/dev/stdin");
    if (is_standard && isatty(STDIN_FILENO))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "pipe a model in, or name a file",
                                 "'%s' is standard input, and that is a terminal", path);
    int from = is_standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return fx_fail_errno(err, FX_ERR_DATA, "cannot open '%s'", path);
    fx_status st = copy(input, from, err);
    if (!is_standard)
        close(from);
    return fx_wrap(err, st, "cannot read '%s'", path);
}
