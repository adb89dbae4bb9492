/* Opens a history, and finds rounds in it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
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

/* The lock is on the folder itself, and the system drops it if the writer dies. */
fx_status fx_history_lock(fx_history *h, const char *folder, fx_error *err)
{
    FX_TRY(fx_path_make_folder(folder, err));
    h->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    h->is_locked = h->lock >= 0;
    while (!h->is_locked || flock(h->lock, LOCK_EX) != 0)
        if (!h->is_locked || errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "cannot lock '%s'", folder);
    return fx_history_open(h, folder, err);
}

void fx_history_release(fx_history *h)
{
    if (h->is_locked)
        close(h->lock);
    fx_buf_release(&h->text);
    fx_arena_release(&h->arena);
    *h = (fx_history){0};
}

static int compare_to_number(const void *number, const void *round)
{
    uint64_t wanted = *(const uint64_t *)number, found = ((const fx_round *)round)->number;
    return (wanted > found) - (wanted < found);
}

const fx_round *fx_history_numbered(const fx_history *h, uint64_t number)
{
    return h->count ? bsearch(&number, h->rounds, h->count, sizeof *h->rounds, compare_to_number)
                    : NULL;
}

const fx_round *fx_history_find_labelled(const fx_history *h, int32_t round, const char *label)
{
    for (size_t i = h->count; i--;) {
        const fx_round *each = &h->rounds[i];
        if (each->round == round && fx_streq(each->label ? each->label : "", label ? label : ""))
            return each;
    }
    return NULL;
}

const fx_round *fx_history_find(const fx_history *h, int32_t round, size_t run)
{
    const fx_round *found = run ? NULL : fx_history_find_labelled(h, round, NULL);
    if (found)
        return found;
    size_t runs = 0;
    for (size_t i = 0; i < h->count && (run == 0 || runs < run); i++) {
        if (h->rounds[i].round == round) {
            found = &h->rounds[i];
            runs++;
        }
    }
    return runs >= run ? found : NULL;
}

const fx_metric *fx_round_metric(const fx_round *round, const char *name)
{
    for (size_t i = 0; i < round->metric_count; i++)
        if (fx_streq(round->metrics[i].name, name))
            return &round->metrics[i];
    return NULL;
}

size_t fx_history_depth(const fx_history *h, const fx_round *round)
{
    size_t depth = 0;
    for (; round && !round->is_pruned && depth <= FX_MAX_CHAIN; depth++) {
        if (!round->base)
            return depth;
        round = fx_history_numbered(h, round->base);
    }
    return SIZE_MAX;
}
