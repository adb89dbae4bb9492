/* Reads files by offset. */
#include "core/base/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/temporary.h"

static fx_status open_for_reading(const char *path, int flags, int *fd, struct stat *info,
                                  fx_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | flags);
    if (*fd < 0) {
        fx_status st = errno == EMFILE || errno == EIO ? FX_ERR_IO : FX_ERR_DATA;
        return fx_fail_errno(err, st, "cannot open '%s'", path);
    }
    fx_status st = FX_OK;
    if (fstat(*fd, info) != 0)
        st = fx_fail_errno(err, FX_ERR_IO, "cannot read '%s'", path);
    else if (S_ISDIR(info->st_mode))
        st = fx_fail_with_hint(err, FX_ERR_DATA, "name a file in it", "'%s' is a folder", path);
    if (st != FX_OK)
        close(*fd);
    return st;
}

fx_status fx_input_open(fx_input *input, const char *path, fx_error *err)
{
    int fd;
    struct stat info;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    FX_TRY(open_for_reading(path, O_NONBLOCK, &fd, &info, err));
    if (!S_ISREG(info.st_mode)) {
        close(fd);
        return fx_fail_with_hint(err, FX_ERR_DATA, "save it to a file first",
                                 "'%s' is a pipe or a device, and a model is read out of order",
                                 path);
    }
    *input = (fx_input){
        .is_file = true, .fd = fd, .size = (uint64_t)info.st_size, .modified = info.st_mtim};
    return FX_OK;
}

static fx_status check_range(const fx_input *input, uint64_t offset, uint64_t size, fx_error *err)
{
    if (offset > input->size || size > input->size - offset)
        return fx_reject(err,
                         "%" PRIu64 " bytes are needed at byte %" PRIu64
                         ", but the file ends at byte %" PRIu64,
                         size, offset, input->size);
    return FX_OK;
}

static fx_status changed(fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_IO, "wait until its writer has finished, and try again",
                             "the file changed while it was being read");
}

fx_status fx_input_read(const fx_input *input, uint64_t offset, void *to, size_t size,
                        fx_error *err)
{
    FX_TRY(check_range(input, offset, size, err));
    if (!input->is_file) {
        if (size)
            memcpy(to, input->memory + offset, size);
        return FX_OK;
    }
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(input->fd, (uint8_t *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return changed(err);
        if (got < 0 && errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "cannot read byte %" PRIu64, offset + done);
        done += (size_t)FX_MAX(got, 0);
    }
    return FX_OK;
}

fx_status fx_input_append(const fx_input *input, uint64_t offset, uint64_t size, fx_buf *buf,
                          fx_error *err)
{
    FX_TRY(check_range(input, offset, size, err));
    uint8_t *room = fx_buf_room(buf, size);
    if (!room)
        return fx_out_of_memory(err);
    FX_TRY(fx_input_read(input, offset, room, size, err));
    buf->size += size;
    return FX_OK;
}

fx_status fx_input_each_piece(const fx_input *input, uint64_t offset, uint64_t size,
                              fx_piece_fn *take, void *user, fx_error *err)
{
    uint8_t piece[64 << 10];
    for (uint64_t done = 0; done < size; done += sizeof piece) {
        size_t length = FX_MIN(size - done, sizeof piece);
        FX_TRY(fx_input_read(input, offset + done, piece, length, err));
        FX_TRY(take(user, (fx_span){piece, length}, err));
    }
    return FX_OK;
}

fx_status fx_input_check_unchanged(const fx_input *input, fx_error *err)
{
    struct stat now;
    if (!input->is_file)
        return FX_OK;
    if (fstat(input->fd, &now) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot examine the file");
    if ((uint64_t)now.st_size != input->size || now.st_mtim.tv_sec != input->modified.tv_sec ||
        now.st_mtim.tv_nsec != input->modified.tv_nsec)
        return changed(err);
    return FX_OK;
}

void fx_input_release(fx_input *input)
{
    if (input->is_file)
        close(input->fd);
    if (input->spool) {
        unlink(input->spool);
        fx_temporary_forget(input->spool);
        free(input->spool);
    }
    *input = (fx_input){0};
}

static fx_status read_to_end(int fd, const char *path, size_t limit, fx_buf *contents,
                             fx_error *err)
{
    enum { PIECE = 16 << 10 };
    while (contents->size <= limit) {
        uint8_t *room = fx_buf_room(contents, PIECE);
        if (!room)
            return fx_out_of_memory(err);
        ssize_t got = read(fd, room, PIECE);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "cannot read '%s'", path);
        contents->size += (size_t)FX_MAX(got, 0);
    }
    return FX_OK;
}

fx_status fx_read_file(const char *path, size_t limit, fx_buf *contents, fx_error *err)
{
    int fd;
    struct stat info;
    FX_TRY(open_for_reading(path, 0, &fd, &info, err));
    bool too_large = (uint64_t)info.st_size > limit;
    fx_status st = too_large ? FX_OK : read_to_end(fd, path, limit, contents, err);
    close(fd);
    if (st == FX_OK && (too_large || contents->size > limit))
        return fx_fail_with_hint(err, FX_ERR_DATA, "check that this is the file you meant",
                                 "'%s' is larger than the limit of %zu bytes", path, limit);
    return st;
}
