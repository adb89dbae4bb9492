/* Writes files safely. */
#include "core/base/outfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/path.h"
#include "core/base/text.h"

enum {
    BUFFER_SIZE = 128 << 10,
    WRITEBACK_STEP = 4 << 20,
    MAX_LINKS = 40,
    MAX_NAME_ATTEMPTS = 1000,
};

struct fx_outfile {
    fx_outfile_options options;
    fx_arena arena;
    const char *target, *folder;
    const char *temporary; /* NULL once renamed, and when writing straight to a device. */
    int fd;
    int device; /* Where a spool file goes at the commit, or -1. */
    uint64_t flushed, written_back;
    size_t buffered;
    uint8_t buffer[BUFFER_SIZE];
};

static _Atomic(const char *) in_progress[16];

static void swap_in_progress(const char *from, const char *to)
{
    for (size_t i = 0; i < FX_COUNT(in_progress); i++) {
        const char *expected = from;
        if (atomic_compare_exchange_strong(&in_progress[i], &expected, to))
            return;
    }
}

void fx_outfile_abandon_all(void)
{
    for (size_t i = 0; i < FX_COUNT(in_progress); i++) {
        const char *path = atomic_load(&in_progress[i]);
        if (path)
            unlink(path);
    }
}

/* With signals held, so that no handler runs between creating the file and noting it. */
static int create_and_note(const char *path, mode_t mode)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd >= 0)
        swap_in_progress(NULL, path);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return fd;
}

static fx_status create_temporary(fx_outfile *out, mode_t mode, fx_error *err)
{
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
        const char *path = fx_arena_printf(&out->arena, "%s/.%.100s.%d-%d.tmp", out->folder,
                                           fx_path_base(out->target), (int)getpid(), attempt);
        if (!path)
            return fx_out_of_memory(err);
        out->fd = create_and_note(path, mode);
        if (out->fd >= 0) {
            out->temporary = path;
            return FX_OK;
        }
        if (errno != EEXIST)
            break;
    }
    return fx_fail_errno(err, FX_ERR_IO, "cannot create a file in '%s'", out->folder);
}

/* Unlike realpath, this also follows a link to a file that does not exist yet. */
static fx_status follow_links(fx_outfile *out, fx_error *err)
{
    for (int links = 0; links < MAX_LINKS; links++) {
        out->folder = out->target ? fx_path_parent(&out->arena, out->target) : NULL;
        if (!out->folder)
            return fx_out_of_memory(err);
        char next[PATH_MAX];
        ssize_t length = readlink(out->target, next, sizeof next - 1);
        if (length < 0)
            return FX_OK;
        next[length] = '\0';
        out->target = fx_path_join(&out->arena, out->folder, next);
    }
    errno = ELOOP;
    return fx_fail_errno(err, FX_ERR_IO, "cannot follow the link");
}

static fx_status open_device(fx_outfile *out, fx_error *err)
{
    int fd = open(out->target, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot open it");
    if (!out->options.seeks) {
        out->fd = fd;
        return FX_OK;
    }
    const char *spool_folder = fx_environment("TMPDIR");
    out->device = fd;
    out->folder = spool_folder ? spool_folder : "/tmp";
    return create_temporary(out, 0600, err);
}

static fx_status open_output(fx_outfile *out, const char *path, fx_error *err)
{
    struct stat old;
    bool exists = stat(path, &old) == 0;
    out->target = fx_arena_strdup(&out->arena, path);
    if (!out->target)
        return fx_out_of_memory(err);
    if (!path[0] || fx_ends_with(path, "/") || (exists && S_ISDIR(old.st_mode)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file", "it is a folder");
    if (exists && !S_ISREG(old.st_mode))
        return open_device(out, err);

    FX_TRY(follow_links(out, err));
    if (!exists)
        return create_temporary(out, out->options.mode ? out->options.mode : 0666, err);
    FX_TRY(create_temporary(out, 0600, err));
    /* Only root may keep the owner. If the group cannot be kept either, its rights must not pass
     * to another one. */
    bool same_group =
        fchown(out->fd, old.st_uid, old.st_gid) == 0 || fchown(out->fd, (uid_t)-1, old.st_gid) == 0;
    if (fchmod(out->fd, old.st_mode & (same_group ? 0777 : 0707)) != 0 && errno != EPERM &&
        errno != ENOTSUP)
        return fx_fail_errno(err, FX_ERR_IO, "cannot keep the file's mode");
    return FX_OK;
}

fx_status fx_outfile_new(fx_outfile **out, const char *path, fx_outfile_options options,
                         fx_error *err)
{
    *out = calloc(1, sizeof **out);
    if (!*out)
        return fx_out_of_memory(err);
    (*out)->options = options;
    (*out)->fd = (*out)->device = -1;
    return open_output(*out, path, err);
}

/* A negative `offset` means the current position, which is all that a pipe has. */
static fx_status write_all(int fd, off_t offset, const uint8_t *data, size_t size, fx_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = offset < 0 ? write(fd, data + done, size - done)
                                   : pwrite(fd, data + done, size - done, offset + (off_t)done);
        if (wrote < 0 && errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "write failed");
        done += (size_t)FX_MAX(wrote, 0);
    }
    return FX_OK;
}

static fx_status append(fx_outfile *out, const void *data, size_t size, fx_error *err)
{
    FX_TRY(write_all(out->fd, -1, data, size, err));
    out->flushed += size;
    /* The disk works while we do, which leaves little for the final sync. Errors show there. */
    uint64_t ready = out->flushed - out->flushed % WRITEBACK_STEP;
    if (ready > out->written_back) {
        sync_file_range(out->fd, (off_t)out->written_back, (off_t)(ready - out->written_back),
                        SYNC_FILE_RANGE_WRITE);
        out->written_back = ready;
    }
    return FX_OK;
}

static fx_status flush(fx_outfile *out, fx_error *err)
{
    size_t size = out->buffered;
    out->buffered = 0;
    return append(out, out->buffer, size, err);
}

fx_status fx_outfile_write(fx_outfile *out, const void *data, size_t size, fx_error *err)
{
    if (size >= BUFFER_SIZE - out->buffered)
        FX_TRY(flush(out, err));
    if (size >= BUFFER_SIZE)
        return append(out, data, size, err);
    if (size)
        memcpy(out->buffer + out->buffered, data, size);
    out->buffered += size;
    return FX_OK;
}

fx_status fx_outfile_drain(fx_outfile *out, fx_buf *buf, fx_error *err)
{
    FX_TRY(fx_buf_check(buf, err));
    FX_TRY(fx_outfile_write(out, buf->data, buf->size, err));
    buf->size = 0;
    return FX_OK;
}

fx_status fx_outfile_patch(fx_outfile *out, uint64_t offset, const void *data, size_t size,
                           fx_error *err)
{
    size_t on_disk = offset < out->flushed ? FX_MIN(size, out->flushed - offset) : 0;
    if (on_disk < size)
        memcpy(out->buffer + (offset + on_disk - out->flushed), (const uint8_t *)data + on_disk,
               size - on_disk);
    return write_all(out->fd, (off_t)offset, data, on_disk, err);
}

fx_status fx_outfile_lend(fx_outfile *out,
                          fx_status (*write)(const char *path, void *user, fx_error *err),
                          void *user, fx_error *err)
{
    /* The file may have the mode of a read-only one that it will replace. */
    struct stat info;
    if (fstat(out->fd, &info) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot examine '%s'", out->temporary);
    fchmod(out->fd, info.st_mode | S_IRUSR | S_IWUSR);
    FX_TRY(write(out->temporary, user, err));
    fchmod(out->fd, info.st_mode);
    off_t end = lseek(out->fd, 0, SEEK_END);
    out->flushed = (uint64_t)FX_MAX(end, 0);
    return end < 0 ? fx_fail_errno(err, FX_ERR_IO, "seek failed") : FX_OK;
}

uint64_t fx_outfile_size(const fx_outfile *out)
{
    return out->flushed + out->buffered;
}

static fx_status copy_spool(fx_outfile *out, fx_error *err)
{
    for (off_t offset = 0;;) {
        ssize_t got = pread(out->fd, out->buffer, BUFFER_SIZE, offset);
        if (got <= 0)
            return got ? fx_fail_errno(err, FX_ERR_IO, "cannot read '%s'", out->temporary) : FX_OK;
        FX_TRY(write_all(out->device, -1, out->buffer, (size_t)got, err));
        offset += got;
    }
}

static int rename_without_replacing(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL && errno != ENOSYS)
        return -1;
    /* NFS has no such rename, and FAT has no links. */
    if (link(from, to) == 0)
        return unlink(from);
    return errno == EEXIST ? -1 : rename(from, to);
}

static fx_status sync_folder(const char *folder, fx_error *err)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return FX_OK; /* A folder can allow writing and not reading. */
    fx_status st = FX_OK;
    if (fsync(fd) != 0 && errno != EINVAL)
        st = fx_fail_errno(err, FX_ERR_IO, "its folder could not be synced");
    close(fd);
    return st;
}

fx_status fx_outfile_commit(fx_outfile *out, fx_error *err)
{
    FX_TRY(flush(out, err));
    if (out->device >= 0)
        return copy_spool(out, err);
    if (!out->temporary)
        return FX_OK;

    if (fsync(out->fd) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "sync failed");
    int closed = close(out->fd);
    out->fd = -1;
    if (closed != 0)
        return fx_fail_errno(err, FX_ERR_IO, "close failed");
    if ((out->options.replace ? rename : rename_without_replacing)(out->temporary, out->target)) {
        if (errno == EEXIST)
            return fx_fail_with_hint(err, FX_ERR_DATA, "choose another name", "it already exists");
        return fx_fail_errno(err, FX_ERR_IO, "rename failed");
    }
    swap_in_progress(out->temporary, NULL);
    out->temporary = NULL;
    fx_status st = sync_folder(out->folder, err);
    if (st != FX_OK && !out->options.replace)
        unlink(out->target); /* A failure leaves no new file. One that was replaced stays, whole. */
    return st;
}

void fx_outfile_free(fx_outfile *out)
{
    if (!out)
        return;
    if (out->fd >= 0)
        close(out->fd);
    if (out->device >= 0)
        close(out->device);
    if (out->temporary) {
        unlink(out->temporary);
        swap_in_progress(out->temporary, NULL);
    }
    fx_arena_release(&out->arena);
    explicit_bzero(out->buffer, FX_MIN(out->flushed + out->buffered, (uint64_t)BUFFER_SIZE));
    free(out);
}

fx_status fx_write_file(const char *path, fx_outfile_options options, fx_span contents,
                        fx_error *err)
{
    fx_outfile *out = NULL;
    fx_status st = fx_outfile_new(&out, path, options, err);
    if (st == FX_OK)
        st = fx_outfile_write(out, contents.data, contents.size, err);
    if (st == FX_OK)
        st = fx_outfile_commit(out, err);
    fx_outfile_free(out);
    return fx_wrap(err, st, "cannot write '%s'", path);
}
