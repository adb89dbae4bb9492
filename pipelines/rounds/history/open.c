/* Opens a history, to read it or to write to it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "core/base/path.h"
#include "pipelines/rounds/history/log.h"

fx_status fx_history_open(fx_history *h, const char *folder, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    h->folder = fx_arena_strdup(&h->arena, folder);
    h->log_path = fx_path_join(&h->arena, folder, FX_HISTORY_LOG);
    h->head = (fx_label){"none"};
    if (!h->folder || !h->log_path)
        return fx_out_of_memory(err);
    if (access(h->log_path, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
        return FX_OK;
    FX_TRY(fx_read_file(h->log_path, FX_MAX_LOG_SIZE, &h->text, err));
    return fx_log_take(h, fx_buf_span(&h->text), err);
}

/* The lock is on the folder itself, and the system drops it if its holder dies. */
static fx_status open_locked(fx_history *h, const char *folder, int kind, fx_error *err)
{
    h->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    h->is_locked = h->lock >= 0;
    while (!h->is_locked || flock(h->lock, kind) != 0)
        if (!h->is_locked || errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "cannot lock '%s'", folder);
    return fx_history_open(h, folder, err);
}

fx_status fx_history_lock(fx_history *h, const char *folder, fx_error *err)
{
    FX_TRY(fx_path_make_folder(folder, err));
    return open_locked(h, folder, LOCK_EX, err);
}

fx_status fx_history_lock_shared(fx_history *h, const char *folder, fx_error *err)
{
    return fx_path_is_folder(folder) ? open_locked(h, folder, LOCK_SH, err)
                                     : fx_history_open(h, folder, err);
}

void fx_history_unlock(fx_history *h)
{
    if (h->is_locked)
        close(h->lock);
    h->is_locked = false;
}

bool fx_round_was_pruned_since(const fx_history *h, const fx_round *round)
{
    fx_history now = {0};
    fx_status st = fx_history_open(&now, h->folder, &(fx_error){0});
    const fx_round *same = st == FX_OK ? fx_history_numbered(&now, round->number) : NULL;
    bool is_pruned = same && same->is_pruned;
    fx_history_release(&now);
    return is_pruned;
}

void fx_history_release(fx_history *h)
{
    fx_history_unlock(h);
    fx_buf_release(&h->text);
    fx_arena_release(&h->arena);
    *h = (fx_history){0};
}
