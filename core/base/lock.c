/* Locks the file itself, so that no lock file is ever left behind. */
#include "core/base/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/path.h"

fx_status fx_lock_file(fx_lock *lock, const char *path, fx_error *err)
{
    for (;;) {
        /* NFS locks only what is open for writing. */
        lock->fd = open(path, (access(path, W_OK) == 0 ? O_RDWR : O_RDONLY) | O_CLOEXEC);
        lock->is_held = lock->fd >= 0;
        if (!lock->is_held && errno == ENOENT)
            return FX_OK;
        struct stat held, named;
        if (!lock->is_held || flock(lock->fd, LOCK_EX) != 0 || fstat(lock->fd, &held) != 0)
            return fx_fail_errno(err, FX_ERR_IO, "cannot lock '%s'", path);
        if (stat(path, &named) == 0 && fx_same_file(&named, &held))
            return FX_OK;
        fx_lock_release(lock); /* The last holder replaced it. */
    }
}

void fx_lock_release(fx_lock *lock)
{
    if (lock->is_held)
        close(lock->fd);
    lock->is_held = false;
}
