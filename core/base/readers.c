/* Goes by a file's mode and group. */
#include "core/base/readers.h"

#include <errno.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* With an access list, the group's bits no longer say who is meant. */
static fx_readers group_of(int fd, const struct stat *info)
{
    bool has_list = fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0;
    return has_list ? FX_READERS_OWNER : FX_READERS_OWNER + 1 + (fx_readers)info->st_gid;
}

fx_readers fx_readers_of(int fd, fx_readers among)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !(info.st_mode & S_IRGRP))
        return FX_READERS_OWNER;
    if (info.st_mode & S_IROTH)
        return among;
    fx_readers group = group_of(fd, &info);
    return among == FX_READERS_ANYONE || among == group ? group : FX_READERS_OWNER;
}

bool fx_readers_impose(int fd, fx_readers readers)
{
    struct stat info;
    if (readers == FX_READERS_ANYONE)
        return true;
    if (fstat(fd, &info) != 0)
        return false;
    bool keeps_group = readers != FX_READERS_OWNER && readers == group_of(fd, &info);
    mode_t mode = info.st_mode & (keeps_group ? S_IRWXU | S_IRWXG : S_IRWXU);
    /* Some file systems, such as FAT, have no modes. */
    return mode == (info.st_mode & 0777) || fchmod(fd, mode) == 0 || errno == EPERM ||
           errno == ENOTSUP;
}
