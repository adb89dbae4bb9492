/* Renames several files as one step, keeping those that they replace until all are in place. */
#include "core/base/rename.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/temporary.h"
#include "core/base/text.h"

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

static fx_status back_up(fx_rename *entry, bool must_stay, fx_arena *arena, fx_error *err)
{
    struct stat old;
    entry->was_missing = lstat(entry->to, &old) != 0;
    if (entry->was_missing)
        return errno == ENOENT ? FX_OK : fx_fail_errno(err, FX_ERR_IO, "cannot examine it");
    if (S_ISDIR(old.st_mode))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file", "it is a folder");

    /* A name is taken only if a killed process left it, and it may then be a file's last. */
    for (unsigned attempt = 0;; attempt++) {
        const char *backup = fx_arena_printf(arena, "%s.%u.old", entry->from, attempt);
        if (!backup)
            return fx_out_of_memory(err);
        /* A link leaves the target in place. Where none is allowed, the target steps aside. */
        if (link(entry->to, backup) == 0 ||
            (!must_stay && rename_without_replacing(entry->to, backup) == 0)) {
            entry->backup = backup;
            return FX_OK;
        }
        if (errno != EEXIST)
            return must_stay
                       ? FX_OK
                       : fx_fail_errno(err, FX_ERR_IO, "cannot keep the file that it replaces");
    }
}

static fx_status move(fx_rename *entry, fx_error *err)
{
    entry->moved =
        (entry->replace ? rename : rename_without_replacing)(entry->from, entry->to) == 0;
    if (entry->moved)
        return FX_OK;
    if (errno == EEXIST)
        return fx_fail_with_hint(err, FX_ERR_DATA, "choose another name", "it already exists");
    return fx_fail_errno(err, FX_ERR_IO, "rename failed");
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

static fx_status move_and_sync(fx_rename *renames, size_t count, fx_arena *arena, size_t *failed,
                               fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!renames[i].from)
            continue;
        *failed = i;
        if (renames[i].replace && count > 1)
            FX_TRY(back_up(&renames[i], renames[0].leads, arena, err));
        FX_TRY(move(&renames[i], err));
        if (renames[i].leads)
            FX_TRY(sync_folder(renames[i].folder, err));
    }
    const char *synced = "";
    for (size_t i = 0; i < count; i++) {
        if (!renames[i].from || fx_streq(renames[i].folder, synced))
            continue;
        *failed = i;
        synced = renames[i].folder;
        FX_TRY(sync_folder(synced, err));
    }
    return FX_OK;
}

/* What cannot be undone goes into the hint of the failure that led here. */
static void roll_back(fx_rename *entry, fx_error *err)
{
    bool known_to_be_new = !entry->replace || entry->was_missing;
    if (entry->backup) {
        if (rename(entry->backup, entry->to) == 0)
            return;
        fx_error_hint(err, "'%s' could not be put back: rename '%s' to it", entry->to,
                      entry->backup);
        entry->backup = NULL; /* So that it is kept. */
    } else if (entry->moved && known_to_be_new && unlink(entry->to) != 0) {
        fx_error_hint(err, "remove '%s', which was written and could not be taken back", entry->to);
    }
}

fx_status fx_rename_all(fx_rename *renames, size_t count, size_t *failed, fx_error *err)
{
    fx_arena arena = {0};
    sigset_t before = fx_signals_hold();
    fx_status st = move_and_sync(renames, count, &arena, failed, err);
    for (size_t i = count; i-- > 0;) {
        if (st != FX_OK)
            roll_back(&renames[i], err);
        /* After a rollback too: renaming one link of a file over another leaves both. */
        if (renames[i].backup)
            unlink(renames[i].backup);
        renames[i].backup = NULL;
    }
    fx_signals_resume(&before);
    fx_arena_release(&arena);
    return st;
}
