/* Finds what a crash or a damaged log has left in the folder. */
#include "pipelines/rounds/history/strays.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

/* A round's file starts with the number of its entry. A signature is written without the lock. */
static bool belongs(const fx_history *h, const char *name)
{
    const fx_round *round = fx_history_numbered(h, strtoull(name, NULL, 10));
    return (round && fx_streq(round->file, name)) ||
           fx_word_in(name, ". .. " FX_HISTORY_LOG " " FX_HISTORY_SIGNATURE) ||
           fnmatch("." FX_HISTORY_SIGNATURE ".*.tmp", name, 0) == 0;
}

static fx_status note(fx_strays *strays, const char *name, fx_arena *arena, fx_error *err)
{
    const char **names = fx_arena_grow(arena, strays->names, strays->count, sizeof name);
    const char *copy = fx_arena_strdup(arena, name);
    if (!names || !copy)
        return fx_out_of_memory(err);
    strays->names = names;
    names[strays->count++] = copy;
    return FX_OK;
}

fx_status fx_history_strays(const fx_history *h, fx_strays *strays, fx_arena *arena, fx_error *err)
{
    struct dirent **entries;
    *strays = (fx_strays){0};
    int count = scandir(h->folder, &entries, NULL, alphasort);
    if (count < 0)
        return errno == ENOENT ? FX_OK
                               : fx_fail_errno(err, FX_ERR_IO, "cannot list '%s'", h->folder);
    fx_status st = FX_OK;
    for (int i = 0; i < count; i++) {
        if (st == FX_OK && !belongs(h, entries[i]->d_name))
            st = note(strays, entries[i]->d_name, arena, err);
        free(entries[i]);
    }
    free(entries);
    return st;
}

fx_status fx_history_sweep(fx_history *h, fx_error *err)
{
    fx_strays strays;
    FX_TRY(fx_history_strays(h, &strays, &h->arena, err));
    for (size_t i = 0; i < strays.count; i++)
        if (fnmatch(".*-round-*.pbuf.*.tmp", strays.names[i], 0) == 0)
            unlinkat(h->lock, strays.names[i], 0);
    return FX_OK;
}

fx_status fx_history_check_runs(const fx_history *h, int32_t round, fx_error *err)
{
    fx_arena arena = {0};
    fx_strays strays = {0};
    fx_label pattern = fx_label_printf("*-round-%d.pbuf", round);
    fx_status st = h->flaw_count ? fx_history_strays(h, &strays, &arena, err) : FX_OK;
    for (size_t i = 0; st == FX_OK && i < strays.count; i++)
        if (fnmatch(pattern.text, strays.names[i], 0) == 0)
            st = fx_fail_with_hint(err, FX_ERR_DATA,
                                   "restore the log from a copy, or move that file away",
                                   "'%s' is damaged, and has lost '%s', another run of round %d",
                                   h->log_path, strays.names[i], round);
    fx_arena_release(&arena);
    return st;
}
