/* A run, for callers of the library: its state files, its history and its best round. The lock on
 * the history's folder keeps threads apart too. */
#include <stdlib.h>

#include "core/base/path.h"
#include "pipelines/api/message.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/bases.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/rounds/history/best.h"
#include "pipelines/rounds/history/place.h"

struct fx_run {
    const fx_pipe *pipe;
    char *folder;
};

typedef struct {
    fx_run_entry entry;
    fx_history history; /* It holds what the entry points to. */
} owned_entry;

/* A state file is an exact proto of format version 1, which OpenFL can read too. */
static fx_status save(const fx_pipe *pipe, const char *path, const fx_model *model, fx_error *err)
{
    if (model->count == 0)
        return fx_fail(err, FX_ERR_USAGE, "cannot save '%s': it needs at least one array", path);
    fx_arena arena = {0};
    const char *folder = fx_path_parent(&arena, path);
    fx_status st = folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err);
    fx_arena_release(&arena);
    FX_TRY(st);

    fx_pipeline exact = fx_pipeline_exact(&pipe->pipeline);
    fx_pack_options packing = {.pipeline = &exact, .audience = fx_pipe_keys(pipe)};
    fx_write_options options = {.ctx = &pipe->caller.ctx, .replace = true, .particulars = &packing};
    return fx_model_save(model, path, &fx_format_pbuf, &options, &(uint64_t){0}, err);
}

fx_status fx_pipe_save_state(const fx_pipe *pipe, const char *path, const fx_array *arrays,
                             size_t count, int32_t round, fx_error *err)
{
    fx_model *model = NULL;
    fx_status st = fx_round_over_arrays(&model, arrays, count, round, err);
    if (st == FX_OK)
        st = save(pipe, path, model, err);
    fx_model_free(model);
    return st;
}

static fx_status read_into_memory(fx_snapshot **model, const fx_pipe *pipe, const fx_model *file,
                                  fx_error *err)
{
    FX_TRY(fx_require_base(file, err));
    FX_TRY(fx_check_stated_checksum(file, &pipe->caller.ctx, err));
    return fx_snapshot_of(model, file, fx_span_of(""), &pipe->caller.ctx, err);
}

fx_status fx_pipe_load_state(const fx_pipe *pipe, const char *path, fx_snapshot **model,
                             fx_error *err)
{
    fx_read_options options = fx_pipe_reading(pipe);
    fx_model *file = NULL;
    *model = NULL;
    fx_status st = fx_model_open(&file, path, &options, err);
    if (st == FX_OK && (st = fx_pipe_check_may_read(pipe, file, err)) != FX_OK)
        fx_error_prefix(err, "cannot read '%s'", path);
    if (st == FX_OK)
        st = fx_require_order(file, err);
    if (st == FX_OK)
        st = read_into_memory(model, pipe, file, err);
    fx_model_free(file);
    return st;
}

const char *fx_run_folder(void)
{
    return fx_history_place(FX_OLD_HISTORY_FOLDER);
}

fx_status fx_run_new(fx_run **run, const char *folder, const fx_pipe *pipe, fx_error *err)
{
    *run = NULL;
    if (!folder[0])
        return fx_fail(err, FX_ERR_USAGE, "the name of the history's folder is empty");
    fx_run made = {pipe, strdup(folder)};
    if (!made.folder || !(*run = malloc(sizeof made))) {
        free(made.folder);
        return fx_out_of_memory(err);
    }
    **run = made;
    return FX_OK;
}

void fx_run_free(fx_run *run)
{
    if (run)
        free(run->folder);
    free(run);
}

/* It will stand as it is in a line of the log. */
static fx_status check_word(const char *what, const char *word, fx_error *err)
{
    if (!word || fx_metric_check(&(fx_figure){.name = word}, err) == FX_OK)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "use one short word, without spaces or '='",
                             "the %s cannot be '%.200s'", what, word);
}

/* Leaves `file` ready to read, and sets `fits`, if it leads from a stored round to the model. */
static fx_status open_difference(fx_model *file, bool *fits, const fx_run *run,
                                 const fx_history *history, const fx_snapshot *model, fx_error *err)
{
    fx_history_source source = {history, fx_pipe_reading(run->pipe)};
    fx_bases bases = {.find_elsewhere = fx_history_find_base, .user = &source};
    const fx_note *note;
    if (!fx_is_lossy_difference(file))
        return FX_OK;
    FX_TRY(fx_note_of(file, &note, err));
    if (note->checksum != model->checksum)
        return FX_OK;
    fx_status st = fx_bases_supply(&bases, file, source.options.ctx, err);
    fx_bases_release(&bases);
    if (st == FX_OK)
        st = fx_check_stated_checksum(file, source.options.ctx, err);
    *fits = st == FX_OK;
    /* Damage must not cost this round too. */
    return st == FX_ERR_DATA || st == FX_ERR_BASE ? FX_OK : st;
}

static fx_status add(const fx_run *run, fx_history *history, const fx_snapshot *model,
                     fx_model *message, const fx_run_entry *entry, fx_error *err)
{
    bool fits = false;
    FX_TRY(fx_history_lock(history, run->folder, err));
    if (message)
        FX_TRY(open_difference(message, &fits, run, history, model, err));
    fx_new_round request = {
        .model = fits ? message : model->model,
        .round = entry->round,
        .metrics = entry->metrics,
        .metric_count = entry->metric_count,
        .plan = entry->plan,
        .label = entry->label,
        .audience = fx_pipeline_encrypts(&run->pipe->pipeline) ? fx_pipe_keys(run->pipe) : NULL,
    };
    fx_read_options options = fx_pipe_reading(run->pipe);
    return fx_history_add(history, &request, &(const fx_round *){0}, &(bool){false}, &options, err);
}

fx_status fx_run_add_sized(size_t entry_size, const fx_run *run, const fx_snapshot *model,
                           fx_bytes message, const fx_run_entry *entry, fx_error *err)
{
    static const fx_growing type = FX_GROWING(fx_run_entry, label);
    fx_run_entry given;
    FX_TRY(fx_growing_copy(&given, type, entry, entry_size, err));
    FX_TRY(fx_check_round(given.round, err));
    FX_TRY(check_word("plan's hash", given.plan, err));
    FX_TRY(check_word("label", given.label, err));
    if (model->model->count == 0)
        return fx_fail(err, FX_ERR_USAGE, "a round needs at least one array");

    fx_history history = {0};
    fx_model *file = NULL;
    fx_status st =
        message.size ? fx_message_open(&file, "message", run->pipe, message, err) : FX_OK;
    if (st == FX_OK)
        st = add(run, &history, model, file, &given, err);
    fx_model_free(file);
    fx_history_release(&history);
    return st;
}

static fx_status find(const fx_history *history, int32_t round, const fx_round **found,
                      fx_error *err)
{
    *found = fx_history_find(history, round, 0);
    if (*found)
        return fx_history_check_runs(history, round, err);
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("'%s history list' shows the rounds", fx_program()),
                             "'%s' has no round %d", history->folder, round);
}

fx_status fx_run_amend(const fx_run *run, int32_t round, const fx_figure *metrics, size_t count,
                       fx_error *err)
{
    fx_history history = {0};
    const fx_round *found;
    fx_status st = fx_history_lock(&history, run->folder, err);
    if (st == FX_OK)
        st = find(&history, round, &found, err);
    if (st == FX_OK)
        st = fx_history_amend(&history, found->number, metrics, count, err);
    fx_history_release(&history);
    return st;
}

static fx_status load(const fx_run *run, const fx_history *history, const fx_round *round,
                      fx_snapshot **model, fx_error *err)
{
    fx_read_options options = fx_pipe_reading(run->pipe);
    fx_model *file = NULL;
    fx_status st = fx_history_load(history, round, &file, &options, err);
    if (st == FX_OK)
        st = read_into_memory(model, run->pipe, file, err);
    fx_model_free(file);
    return st;
}

fx_status fx_run_load(const fx_run *run, int32_t round, fx_snapshot **model, fx_error *err)
{
    fx_history history = {0};
    const fx_round *found;
    *model = NULL;
    fx_status st = fx_history_open(&history, run->folder, err);
    if (st == FX_OK)
        st = find(&history, round, &found, err);
    if (st == FX_OK)
        st = load(run, &history, found, model, err);
    fx_history_release(&history);
    return st;
}

/* The entry takes the history over, and leaves it empty. */
static fx_status describe(fx_run_entry **entry, fx_history *history, const fx_round *round,
                          fx_error *err)
{
    owned_entry *owned = malloc(sizeof *owned);
    if (!owned)
        return fx_out_of_memory(err);
    *owned = (owned_entry){
        {round->round, round->metrics, round->metric_count, round->plan, round->label}, *history};
    *history = (fx_history){0};
    *entry = &owned->entry;
    return FX_OK;
}

static const fx_round *latest_of(const fx_history *history)
{
    const fx_round *labelled = NULL;
    for (size_t i = history->count; i--;) {
        const fx_round *each = &history->rounds[i];
        if (each->is_pruned)
            continue;
        if (!each->label)
            return each;
        labelled = labelled ? labelled : each;
    }
    return labelled;
}

fx_status fx_run_latest(const fx_run *run, fx_run_entry **entry, fx_error *err)
{
    fx_history history = {0};
    *entry = NULL;
    fx_status st = fx_history_open(&history, run->folder, err);
    const fx_round *latest = st == FX_OK ? latest_of(&history) : NULL;
    if (latest)
        st = describe(entry, &history, latest, err);
    fx_history_release(&history);
    return st;
}

fx_status fx_run_best(const fx_run *run, const char *metric, bool lower_is_better,
                      fx_run_entry **entry, fx_snapshot **model, fx_error *err)
{
    fx_ranking ranking = {metric, lower_is_better ? FX_LOWER_IS_BETTER : FX_HIGHER_IS_BETTER};
    fx_history history = {0};
    fx_snapshot *loaded = NULL;
    *entry = NULL;
    fx_status st = fx_history_open(&history, run->folder, err);
    const fx_round *best = st == FX_OK ? fx_history_best(&history, ranking) : NULL;
    if (best && model)
        st = load(run, &history, best, &loaded, err);
    if (best && st == FX_OK)
        st = describe(entry, &history, best, err);
    if (model)
        *model = st == FX_OK ? fx_snapshot_share(loaded) : NULL;
    fx_snapshot_free(loaded);
    fx_history_release(&history);
    return st;
}

void fx_run_entry_free(fx_run_entry *entry)
{
    if (entry)
        fx_history_release(&((owned_entry *)entry)->history);
    free(entry);
}

void fx_figure_name(char name[FX_FIGURE_NAME_SIZE], const char *text)
{
    memcpy(name, fx_metric_name(text).text, FX_FIGURE_NAME_SIZE);
}

fx_status fx_ranking_settle(fx_ranking *ranking, const fx_figure *scores, size_t count,
                            fx_error *err)
{
    fx_rankings all = {calloc(count + 1, sizeof *all.items), count};
    fx_line names = {""};
    if (!all.items)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < count; i++) {
        all.items[i] = (fx_ranking){scores[i].name, fx_guess_direction(scores[i].name)};
        fx_line_add(&names, ", ", "%s", scores[i].name);
    }
    fx_ranking chosen = fx_rankings_choose(all, *ranking);
    free(all.items);
    if (ranking->metric && !chosen.metric)
        return fx_fail(err, FX_ERR_USAGE,
                       "best_metric is '%s', but the sites judge the shared model by: %s",
                       ranking->metric, names.text);
    if (chosen.direction == FX_DIRECTION_UNKNOWN)
        return fx_fail(err, FX_ERR_USAGE,
                       "cannot tell the best model by %s: set best_metric and lower_is_better",
                       chosen.metric ? chosen.metric : names.text);
    *ranking = chosen;
    return FX_OK;
}

bool fx_ranking_prefers(fx_ranking ranking, double score, const double *best)
{
    return fx_is_new_best(ranking.direction, score, best);
}

fx_status fx_pipe_check_init(const fx_pipe *pipe, const char *path, fx_error *err)
{
    fx_read_options options = fx_pipe_reading(pipe);
    fx_model *file = NULL;
    fx_status st = fx_model_open(&file, path, &options, err);
    const fx_packing *packing = st == FX_OK ? fx_packing_of(file) : NULL;
    if (packing && packing->lossy && packing->travelled)
        st = fx_fail(err, FX_ERR_DATA,
                     "'%s' is a lossy copy of a model: set 'exact_init: true' in the plan's "
                     "compression_pipeline and run 'fx plan initialize' again, or accept its "
                     "values with '%s model pack -i init' and %s",
                     path, fx_program(), fx_option("force"));
    fx_model_free(file);
    return st;
}
