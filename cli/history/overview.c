/* Names a history's rounds, and settles the metric that ranks them. */
#include "cli/history/overview.h"

#include <stdlib.h>

const cli_option opt_best = {"best", 0, "NAME",
                             .help = "the metric that decides the best round (default: a guess)"};
const cli_option opt_lower_is_better = {"lower-is-better", .help = "its lowest value is the best"};
const cli_option opt_higher_is_better = {"higher-is-better",
                                         .help = "its highest value is the best"};

typedef struct {
    int32_t round;
    size_t index;
} place;

static int compare_places(const void *left, const void *right)
{
    const place *a = left, *b = right;
    if (a->round != b->round)
        return a->round < b->round ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Pruned runs count too, so that a name never passes to another model. */
static fx_status name_rounds(cli_overview *o, fx_arena *arena, fx_error *err)
{
    size_t count = o->history->count;
    place *places = FX_NEW(arena, place, count);
    o->names = FX_NEW(arena, const char *, count);
    if (!places || !o->names)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        places[i] = (place){o->history->rounds[i].round, i};
    qsort(places, count, sizeof *places, compare_places);
    for (size_t i = 0, run = 0; i < count; i++) {
        int32_t round = places[i].round;
        run = i > 0 && places[i - 1].round == round ? run + 1 : 1;
        bool is_only_run = run == 1 && (i + 1 == count || places[i + 1].round != round);
        const char *name = is_only_run ? fx_arena_printf(arena, "@%d", round)
                                       : fx_arena_printf(arena, "@%d.%zu", round, run);
        if (!name)
            return fx_out_of_memory(err);
        o->names[places[i].index] = name;
    }
    return FX_OK;
}

static fx_status unknown_metric(const cli_overview *o, const char *name, fx_error *err)
{
    fx_line known = {""};
    for (size_t i = 0; i < o->rankings.count; i++)
        fx_line_add(&known, ", ", "%s", o->rankings.items[i].metric);
    fx_error_set(err, "no round in '%s' has the metric '%s'", o->history->folder, name);
    if (o->rankings.count)
        fx_error_hint(err, "the metrics are %s", known.text);
    return FX_ERR_DATA;
}

static fx_status choose(cli_overview *o, const cli_args *args, fx_error *err)
{
    const char *name = cli_value(args, &opt_best);
    bool lower = cli_has(args, &opt_lower_is_better), higher = cli_has(args, &opt_higher_is_better);
    if (lower && higher)
        return fx_fail(err, FX_ERR_USAGE, "give --lower-is-better or --higher-is-better, not both");
    if (!name && (lower || higher) && o->rankings.count > 1)
        return fx_fail(err, FX_ERR_USAGE, "there are several metrics: name one with --best");
    fx_direction direction = lower    ? FX_LOWER_IS_BETTER
                             : higher ? FX_HIGHER_IS_BETTER
                                      : FX_DIRECTION_UNKNOWN;
    o->chosen = fx_rankings_choose(o->rankings, (fx_ranking){name, direction});
    if (name && !o->chosen.metric)
        return unknown_metric(o, name, err);
    if (name && o->chosen.direction == FX_DIRECTION_UNKNOWN)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "add --lower-is-better or --higher-is-better",
                                 "the name '%s' does not say which values are better", name);
    return FX_OK;
}

fx_status cli_overview_init(cli_overview *o, cli_session *session, fx_error *err)
{
    *o = (cli_overview){.history = &session->history};
    FX_TRY(name_rounds(o, &session->arena, err));
    FX_TRY(fx_history_rankings(o->history, &o->rankings, &session->arena, err));
    return choose(o, &session->args, err);
}
