/* `fx history prune`. */
#include "pipelines/rounds/history/prune.h"

#include "cli/history/overview.h"
#include "cli/session/command.h"

static const cli_option opt_keep = {"keep", 0, "N", "how many of the last rounds to keep",
                                    .required = true};
static const cli_option opt_dry_run = {"dry-run",
                                       .help = "say what would stay, and remove nothing"};

static fx_status print_kept(const cli_overview *o, const fx_reasons *reasons, fx_error *err)
{
    static const fx_table_column columns[] = {{.title = "KEPT"}, {.title = "WHY"}};
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    for (size_t i = 0; i < o->history->count; i++) {
        const fx_reasons *r = &reasons[i];
        fx_line why = {""};
        if (r->is_recent)
            fx_line_add(&why, ", ", "recent");
        if (r->best_by.metric)
            fx_line_add(&why, ", ", "%s %s", cli_extreme(r->best_by), r->best_by.metric);
        if (r->is_labelled_best)
            fx_line_add(&why, ", ", "saved from best");
        if (r->needed_by && !why.text[0])
            fx_line_add(&why, ", ", "needed by %s", cli_round_name(o, r->needed_by));
        if (fx_reasons_keep(r)) {
            fx_cell(&table, "%s", o->names[i]);
            fx_cell(&table, "%s", why.text);
        }
    }
    return cli_table_print(&table, err);
}

static fx_status prune(cli_session *session, size_t recent, bool is_dry, fx_error *err)
{
    fx_history *h = &session->history;
    cli_overview overview;
    FX_TRY(cli_overview_init(&overview, session, err));
    fx_reasons *reasons = FX_NEW(&session->arena, fx_reasons, h->count);
    if (!reasons)
        return fx_out_of_memory(err);
    /* A direction that is guessed from a name may be wrong, and what is removed is gone. */
    bool is_stated = cli_has(&session->args, &opt_lower_is_better) ||
                     cli_has(&session->args, &opt_higher_is_better);
    for (size_t i = 0; i < overview.rankings.count; i++) {
        fx_ranking *each = &overview.rankings.items[i];
        bool is_known = is_stated && each->metric == overview.chosen.metric;
        each->direction = is_known ? overview.chosen.direction : FX_DIRECTION_UNKNOWN;
    }
    FX_TRY(fx_prune_decide(h, recent, overview.rankings, reasons, err));

    uint64_t count = 0, size = 0;
    for (size_t i = 0; i < h->count; i++) {
        if (!h->rounds[i].is_pruned && !fx_reasons_keep(&reasons[i])) {
            count++;
            size += h->rounds[i].size;
        }
    }
    if (!is_dry)
        FX_TRY(fx_history_prune(h, reasons, err));
    if (!is_dry && cli_is_quiet())
        return FX_OK;
    FX_TRY(print_kept(&overview, reasons, err));
    cli_paragraph("%s %s round%s (%s) from %s", is_dry ? "Would remove" : "Removed",
                  cli_count(count).text, fx_plural(count), cli_size(size).text, h->folder);
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    double recent = 1;
    bool is_dry = cli_has(&session->args, &opt_dry_run);
    FX_TRY(cli_integer(&session->args, &opt_keep, 1, INT32_MAX, &recent, err));
    FX_TRY(cli_open_history(session, err));
    if (session->history.count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "run this in the workspace, or name it with -p",
                                 "'%s' has no rounds", session->history.folder);
    if (!is_dry) {
        const char *folder;
        FX_TRY(cli_history_folder(session, &folder, err));
        fx_history_release(&session->history);
        FX_TRY(fx_history_lock(&session->history, folder, err));
    }
    return prune(session, (size_t)recent, is_dry, err);
}

const cli_command cmd_history_prune = {
    .group = "history",
    .verb = "prune",
    .usage = "--keep N [--dry-run]",
    .summary = "remove old rounds, but never the best",
    .description =
        "Keeps the last N rounds, the highest and the lowest under every metric, "
        "and the rounds that those need. It removes the others, and says what it kept and why.",
    .examples = "fx history prune --keep 10 --dry-run\n",
    .options = (const cli_option *const[]){&opt_keep, &opt_dry_run, &opt_best, &opt_lower_is_better,
                                           &opt_higher_is_better, &opt_plan, NULL},
    .run = run,
};
