/* The list of temporary files. A handler may walk it at any moment, so it has no lock, and its
 * slots are used again but never freed. */
#include "core/base/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/text.h"

typedef struct slot {
    _Atomic(const char *) path; /* NULL if the slot is free. */
    struct slot *next;
} slot;

static _Atomic(slot *) slots;

static bool swap_path(const char *from, const char *to)
{
    for (slot *s = atomic_load(&slots); s; s = s->next) {
        const char *expected = from;
        if (atomic_compare_exchange_strong(&s->path, &expected, to))
            return true;
    }
    return false;
}

static bool note(const char *path)
{
    if (swap_path(NULL, path))
        return true;
    slot *added = malloc(sizeof *added);
    if (!added)
        return false;
    atomic_init(&added->path, path);
    added->next = atomic_load(&slots);
    while (!atomic_compare_exchange_weak(&slots, &added->next, added))
        continue;
    return true;
}

const char *fx_temporary_folder(void)
{
    const char *folder = fx_environment("TMPDIR");
    return folder ? folder : "/tmp";
}

int fx_temporary_create(const char *path, mode_t mode)
{
    /* No handler may run between creating the file and noting it. */
    sigset_t before = fx_signals_hold();
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd >= 0 && !note(path)) {
        close(fd);
        unlink(path);
        fd = -1;
        errno = ENOMEM;
    }
    fx_signals_resume(&before);
    return fd;
}

void fx_temporary_forget(const char *path)
{
    swap_path(path, NULL);
}

void fx_temporary_remove_all(void)
{
    for (slot *s = atomic_load(&slots); s; s = s->next) {
        const char *path = atomic_load(&s->path);
        if (path)
            unlink(path);
    }
}

sigset_t fx_signals_hold(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

void fx_signals_resume(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}
