/* `fx history list`. */
#include "cli/history/overview.h"
#include "cli/session/command.h"
#include "cli/term/histogram.h"
#include "cli/term/json.h"

enum { MOST_METRIC_COLUMNS = 8 };

static fx_status print_json(const cli_overview *o, const fx_round *round, bool is_best,
                            fx_error *err)
{
    cli_json json = cli_json_object();
    cli_json_integer(&json, "round", round->round);
    cli_json_string(&json, "name", cli_round_name(o, round));
    cli_json_string(&json, "time", round->time);
    cli_json_string(&json, "fingerprint", round->fingerprint);
    cli_json_count(&json, "size", round->size);
    cli_json_string(&json, "plan", round->plan);
    cli_json_string(&json, "label", round->label);
    cli_json_open(&json, "metrics", '{');
    for (size_t i = 0; i < round->metric_count; i++)
        cli_json_literal(&json, round->metrics[i].name,
                         fx_format_number(round->metrics[i].value).text);
    cli_json_close(&json, '}');
    if (is_best) {
        cli_json_open(&json, "best", '{');
        cli_json_string(&json, "metric", o->chosen.metric);
        cli_json_bool(&json, "lower_is_better", o->chosen.direction == FX_LOWER_IS_BETTER);
        cli_json_close(&json, '}');
    } else {
        cli_json_string(&json, "best", NULL);
    }
    return cli_json_print(&json, err);
}

static void add_metric_cell(fx_table *table, const fx_figure *metric)
{
    enum { LONGEST_AS_WRITTEN = 7 };
    fx_label written = metric ? fx_format_number(metric->value) : (fx_label){"-"};
    if (!metric || strlen(written.text) <= LONGEST_AS_WRITTEN)
        fx_cell(table, "%s", written.text);
    else
        fx_cell(table, "%.5g", metric->value);
}

static bool has_column(const cli_overview *o, size_t metric)
{
    return metric < MOST_METRIC_COLUMNS || o->rankings.items[metric].metric == o->chosen.metric;
}

static fx_status print_rounds(const cli_overview *o, const fx_round *best, fx_error *err)
{
    const fx_history *h = o->history;
    fx_table_column columns[FX_MAX_COLUMNS] = {{.title = "ROUND"},
                                               {"TIME", .spare = FX_EXTRA_COLUMN},
                                               {"SIZE", true, FX_EXTRA_COLUMN + 1}};
    fx_table table = {.columns = columns, .count = 3};
    for (size_t i = 0; i < o->rankings.count; i++) {
        const char *name = o->rankings.items[i].metric;
        bool decides = name == o->chosen.metric;
        if (!has_column(o, i))
            continue;
        /* A title is printed as it is. */
        const char *title = fx_arena_strdup(&table.arena, cli_safe(name));
        table.failed |= !title;
        columns[table.count++] = (fx_table_column){title ? title : "", true, !decides};
    }
    columns[table.count++] = (fx_table_column){.title = "NOTE"};

    for (const fx_round *round = h->rounds; round < h->rounds + h->count; round++) {
        if (round->is_pruned)
            continue;
        fx_cell(&table, "%s", cli_round_name(o, round));
        fx_cell(&table, "%s", round->time);
        fx_cell(&table, "%s", cli_size(round->size).text);
        for (size_t i = 0; i < o->rankings.count; i++)
            if (has_column(o, i))
                add_metric_cell(&table, fx_round_metric(round, o->rankings.items[i].metric));
        if (round->label)
            fx_cell(&table, "%ssaved from %s", round == best ? "* best, " : "", round->label);
        else
            fx_cell(&table, "%s", round == best ? "* best" : "");
    }
    return cli_table_print(&table, err);
}

static fx_status print_curves(const cli_overview *o, fx_arena *arena, fx_error *err)
{
    static const fx_table_column columns[] = {
        {.title = "METRIC"}, {"FIRST", true, 1}, {.title = "CURVE"}, {"LAST", .right = true}};
    const fx_history *h = o->history;
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    double *values = FX_NEW(arena, double, h->count);
    if (!values)
        return fx_out_of_memory(err);
    for (size_t m = 0; m < o->rankings.count; m++) {
        size_t count = 0;
        for (size_t i = 0; i < h->count; i++) {
            const fx_figure *metric = fx_round_metric(&h->rounds[i], o->rankings.items[m].metric);
            if (metric)
                values[count++] = metric->value;
        }
        fx_cell(&table, "%s", o->rankings.items[m].metric);
        fx_cell(&table, "%.5g", values[0]);
        fx_cell(&table, "%s", cli_curve(values, count).text);
        fx_cell(&table, "%.5g", values[count - 1]);
    }
    putchar('\n');
    return cli_table_print(&table, err);
}

static fx_status print_text(const cli_overview *o, const fx_round *best, fx_arena *arena,
                            fx_error *err)
{
    if (o->history->count == 0) {
        cli_paragraph("%s has no rounds yet; '%s history add' stores one.", o->history->folder,
                      fx_program());
        return FX_OK;
    }
    FX_TRY(print_rounds(o, best, err));
    if (o->rankings.count == 0)
        return FX_OK;
    FX_TRY(print_curves(o, arena, err));
    putchar('\n');
    if (best)
        cli_paragraph("The best is %s, with the %s %s.", cli_round_name(o, best),
                      cli_extreme(o->chosen), o->chosen.metric);
    else
        cli_paragraph(
            "To mark the best, give --best with --lower-is-better or --higher-is-better.");
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    const fx_history *h = &session->history;
    cli_overview overview;
    FX_TRY(cli_open_history(session, err));
    FX_TRY(cli_overview_init(&overview, session, err));
    const fx_round *best = fx_history_best(h, overview.chosen);
    bool is_json = cli_has(&session->args, &opt_json);
    if (!is_json)
        FX_TRY(print_text(&overview, best, &session->arena, err));
    for (size_t i = 0; is_json && i < h->count; i++)
        if (!h->rounds[i].is_pruned)
            FX_TRY(print_json(&overview, &h->rounds[i], &h->rounds[i] == best, err));
    fflush(stdout);
    if (h->flaw_count)
        return fx_fail_with_hint(err, FX_ERR_DATA, "restore it from a copy",
                                 "'%s' is damaged at line %zu, so rounds may be missing",
                                 h->log_path, h->flaws[0].line);
    return FX_OK;
}

const cli_command cmd_history_list = {
    .group = "history",
    .verb = "list",
    .usage = "[--best NAME] [--json]",
    .summary = "show the rounds, and which is the best",
    .description =
        "Lists the rounds in local_state/history with their metrics, marks the best, and "
        "draws a small curve of each metric.",
    .examples = "fx history list\n"
                "fx history list --best drift --lower-is-better\n",
    .options = (const cli_option *const[]){&opt_best, &opt_lower_is_better, &opt_higher_is_better,
                                           &opt_json, &opt_plan, NULL},
    .run = run,
};
