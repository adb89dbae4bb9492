/* Writes files safely. */
#include "core/base/outfile.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/path.h"
#include "core/base/rename.h"
#include "core/base/temporary.h"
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
    const char *path;            /* As the caller gave it. */
    const char *target, *folder; /* With links followed. */
    const char *temporary;       /* NULL once renamed, and when writing straight to a device. */
    int fd;
    int device; /* Where a spool file goes at the commit, or -1. */
    bool finished;
    uint64_t flushed, written_back;
    size_t buffered;
    uint8_t buffer[BUFFER_SIZE];
};

static fx_status create_temporary(fx_outfile *out, mode_t mode, fx_error *err)
{
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
        const char *path = fx_arena_printf(&out->arena, "%s/.%.100s.%d-%d.tmp", out->folder,
                                           fx_path_base(out->target), (int)getpid(), attempt);
        if (!path)
            return fx_out_of_memory(err);
        out->fd = fx_temporary_create(path, mode);
        if (out->fd >= 0) {
            out->temporary = path;
            return FX_OK;
        }
        if (errno != EEXIST)
            break;
    }
    return fx_fail_errno(err, FX_ERR_IO, "cannot create a file in '%s'", out->folder);
}

static bool lists_own_descriptors(const char *folder)
{
    char real[PATH_MAX], own[PATH_MAX];
    return realpath(folder, real) &&
           ((realpath("/proc/self/fd", own) && fx_streq(real, own)) ||
            (realpath("/proc/thread-self/fd", own) && fx_streq(real, own)));
}

typedef struct {
    const char *target, *folder;
    int descriptor; /* Or -1. */
} destination;

/* Unlike realpath, this also follows a link to a file that does not exist yet, and stops at a
 * descriptor: the file behind one has a position and flags that its name does not. */
static fx_status follow_links(const char *path, fx_arena *arena, destination *to, fx_error *err)
{
    *to = (destination){.target = path, .descriptor = -1};
    for (int links = 0; links < MAX_LINKS; links++) {
        to->folder = to->target ? fx_path_parent(arena, to->target) : NULL;
        if (!to->folder)
            return fx_out_of_memory(err);
        const char *name = fx_path_base(to->target);
        if (name[0] && !name[strspn(name, "0123456789")] && lists_own_descriptors(to->folder)) {
            long number = strtol(name, NULL, 10);
            to->descriptor = (int)FX_MIN(number, (long)INT_MAX);
            return FX_OK;
        }
        char next[PATH_MAX];
        ssize_t length = readlink(to->target, next, sizeof next - 1);
        if (length < 0)
            return FX_OK;
        next[length] = '\0';
        to->target = fx_path_join(arena, to->folder, next);
    }
    errno = ELOOP;
    return fx_fail_errno(err, FX_ERR_IO, "cannot follow the link");
}

int fx_outfile_descriptor(const char *path)
{
    fx_arena arena = {0};
    destination to;
    fx_error ignored;
    fx_status st = follow_links(path, &arena, &to, &ignored);
    fx_arena_release(&arena);
    return st == FX_OK ? to.descriptor : -1;
}

/* `fd` is the result of the call that was to open the device. */
static fx_status adopt_device(fx_outfile *out, int fd, bool spooled, fx_error *err)
{
    if (fd < 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot open it");
    if (!spooled) {
        out->fd = fd;
        return FX_OK;
    }
    out->device = fd;
    out->folder = fx_temporary_folder();
    return create_temporary(out, 0600, err);
}

static fx_status open_descriptor(fx_outfile *out, int descriptor, fx_error *err)
{
    /* One that closes on exec was not inherited: it is a file of our own, such as an input. */
    struct stat info;
    if (fstat(descriptor, &info) != 0 || fcntl(descriptor, F_GETFD) & FD_CLOEXEC ||
        (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return fx_fail_with_hint(err, FX_ERR_IO, "redirect it in the shell, or name a file",
                                 "descriptor %d is not open for writing", descriptor);
    /* A file gets nothing until the output is whole. */
    bool spooled = out->options.seeks || S_ISREG(info.st_mode);
    return adopt_device(out, fcntl(descriptor, F_DUPFD_CLOEXEC, 0), spooled, err);
}

static fx_status open_output(fx_outfile *out, const char *path, fx_error *err)
{
    struct stat old;
    bool exists = stat(path, &old) == 0;
    out->path = out->target = fx_arena_strdup(&out->arena, path);
    if (!out->target)
        return fx_out_of_memory(err);
    if (!path[0] || fx_ends_with(path, "/") || (exists && S_ISDIR(old.st_mode)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file", "it is a folder");

    destination to;
    FX_TRY(follow_links(out->path, &out->arena, &to, err));
    if (to.descriptor >= 0)
        return open_descriptor(out, to.descriptor, err);
    if (exists && !S_ISREG(old.st_mode))
        return adopt_device(out, open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY), out->options.seeks,
                            err);

    out->target = to.target;
    out->folder = to.folder;
    mode_t allowed = out->options.readers == FX_READERS_ANYONE  ? 0777
                     : out->options.readers == FX_READERS_OWNER ? 0700
                                                                : 0770;
    if (!exists || out->options.force_mode)
        return create_temporary(out, (out->options.mode ? out->options.mode : 0666) & allowed, err);
    FX_TRY(create_temporary(out, 0600, err));
    /* Only root may keep the owner. If the group cannot be kept either, its rights must not pass
     * to another one. */
    bool same_group =
        fchown(out->fd, old.st_uid, old.st_gid) == 0 || fchown(out->fd, (uid_t)-1, old.st_gid) == 0;
    if (fchmod(out->fd, old.st_mode & allowed & (same_group ? 0777 : 0707)) != 0 &&
        errno != EPERM && errno != ENOTSUP)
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
    FX_TRY(open_output(*out, path, err));
    if ((*out)->temporary && !fx_readers_impose((*out)->fd, options.readers))
        return fx_fail_errno(err, FX_ERR_IO, "cannot make it as private as its input");
    return FX_OK;
}

bool fx_write_all(int fd, off_t offset, fx_span bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        const uint8_t *rest = bytes.data + done;
        ssize_t wrote = offset == FX_CURRENT_POSITION
                            ? write(fd, rest, bytes.size - done)
                            : pwrite(fd, rest, bytes.size - done, offset + (off_t)done);
        if (wrote < 0 && errno == EAGAIN) /* An inherited pipe may be set not to block. */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (wrote < 0 && errno != EINTR)
            return false;
        done += (size_t)FX_MAX(wrote, 0);
    }
    return true;
}

static fx_status write_all(int fd, off_t offset, const uint8_t *data, size_t size, fx_error *err)
{
    bool written = fx_write_all(fd, offset, (fx_span){data, size});
    return written ? FX_OK : fx_fail_errno(err, FX_ERR_IO, "write failed");
}

static fx_status append(fx_outfile *out, const void *data, size_t size, fx_error *err)
{
    FX_TRY(write_all(out->fd, FX_CURRENT_POSITION, data, size, err));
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
    FX_TRY(flush(out, err));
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
        FX_TRY(write_all(out->device, FX_CURRENT_POSITION, out->buffer, (size_t)got, err));
        offset += got;
    }
}

static bool will_be_renamed(const fx_outfile *out)
{
    return out->temporary && out->device < 0;
}

fx_status fx_outfile_finish(fx_outfile *out, fx_error *err)
{
    if (out->finished)
        return FX_OK;
    FX_TRY(flush(out, err));
    if (will_be_renamed(out)) {
        if (fsync(out->fd) != 0)
            return fx_fail_errno(err, FX_ERR_IO, "sync failed");
        int closed = close(out->fd);
        out->fd = -1;
        if (closed != 0)
            return fx_fail_errno(err, FX_ERR_IO, "close failed");
    }
    out->finished = true;
    return FX_OK;
}

/* `renames` is zeroed room for `count`. On failure, `failed` indexes the output at fault. */
static fx_status commit(fx_outfile *const *outs, fx_rename *renames, size_t count, size_t *failed,
                        fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        *failed = i;
        FX_TRY(fx_outfile_finish(outs[i], err));
    }
    for (size_t i = 0; i < count; i++) {
        fx_outfile *out = outs[i];
        *failed = i;
        if (out->device >= 0)
            FX_TRY(copy_spool(out, err));
        if (will_be_renamed(out))
            renames[i] = (fx_rename){.from = out->temporary,
                                     .to = out->target,
                                     .folder = out->folder,
                                     .replace = out->options.replace,
                                     .leads = out->options.leads};
    }
    fx_status st = fx_rename_all(renames, count, failed, err);
    for (size_t i = 0; i < count; i++) {
        if (renames[i].moved) {
            fx_temporary_forget(outs[i]->temporary);
            outs[i]->temporary = NULL;
        }
    }
    return st;
}

fx_status fx_outfile_commit(fx_outfile *out, fx_error *err)
{
    size_t failed;
    return commit(&out, &(fx_rename){0}, 1, &failed, err);
}

static bool have_one_target(const fx_outfile *a, const fx_outfile *b)
{
    return will_be_renamed(a) && will_be_renamed(b) &&
           fx_streq(fx_path_base(a->target), fx_path_base(b->target)) &&
           fx_path_same_file(a->folder, b->folder);
}

fx_status fx_outfile_commit_all(fx_outfile *const *outs, size_t count, fx_error *err)
{
    if (count == 0)
        return FX_OK;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            if (have_one_target(outs[j], outs[i]))
                return fx_fail_with_hint(err, FX_ERR_USAGE, "give each output its own name",
                                         "'%s' and '%s' are the same file", outs[j]->path,
                                         outs[i]->path);

    fx_rename *renames = calloc(count, sizeof *renames);
    if (!renames)
        return fx_out_of_memory(err);
    size_t failed = 0;
    fx_status st = commit(outs, renames, count, &failed, err);
    free(renames);
    return fx_wrap(err, st, "cannot write '%s'", outs[failed]->path);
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
        fx_temporary_forget(out->temporary);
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

/* As create_temporary names it. */
static bool is_temporary_of(const char *name, const char *target)
{
    size_t length = strlen(target);
    if (name[0] != '.' || strncmp(name + 1, target, length) != 0 || name[1 + length] != '.')
        return false;
    const char *numbers = name + 2 + length;
    return fx_streq(numbers + strspn(numbers, "0123456789-"), ".tmp");
}

void fx_outfile_sweep(const char *path)
{
    fx_arena arena = {0};
    const char *parent = fx_path_parent(&arena, path);
    DIR *folder = parent ? opendir(parent) : NULL;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (is_temporary_of(entry->d_name, fx_path_base(path)))
            unlinkat(dirfd(folder), entry->d_name, 0);
    if (folder)
        closedir(folder);
    fx_arena_release(&arena);
}
