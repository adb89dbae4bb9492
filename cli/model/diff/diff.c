/* `fx model diff`. */
#include <math.h>

#include "cli/input/input.h"
#include "cli/model/diff/movement.h"
#include "cli/model/listing.h"
#include "cli/session/command.h"
#include "cli/term/json.h"
#include "core/measure/compare.h"
#include "core/model/roles.h"

static const cli_option opt_max_error = {"max-error", 0, "X",
                                         .help = "accept values that differ by at most X"};
static const cli_option opt_min_snr = {
    "min-snr", 0, "DB",
    .help = "accept a signal-to-noise ratio of at least DB; with --base, of the update"};

static const char *const change_names[] = {
    [FX_REMOVED] = "removed",    [FX_ADDED] = "added",     [FX_RESHAPED] = "reshaped",
    [FX_RETYPED] = "retyped",    [FX_RENAMED] = "renamed", [FX_CHANGED] = "changed",
    [FX_IDENTICAL] = "identical"};

static bool is_identical(const fx_comparison *c)
{
    return c->same_tensors && !c->total.unequal;
}

static void print_structural(const fx_match *m)
{
    const fx_tensor *tensor = m->change == FX_ADDED ? m->b : m->a;
    cli_style style = m->change == FX_REMOVED ? CLI_RED
                      : m->change == FX_ADDED ? CLI_GREEN
                                              : CLI_YELLOW;
    cli_styled(stdout, style, "%-9s", change_names[m->change]);
    printf("%s", cli_safe(tensor->name));
    if (style != CLI_YELLOW)
        printf(" %s\n", fx_tensor_shape_label(tensor).text);
    else if (m->change == FX_RENAMED)
        printf(" -> %s (probably)\n", cli_safe(m->b->name));
    else if (m->change == FX_RESHAPED)
        printf(" %s -> %s\n", fx_tensor_shape_label(m->a).text, fx_tensor_shape_label(m->b).text);
    else
        printf(" %s -> %s\n", fx_dtype_name(m->a->dtype), fx_dtype_name(m->b->dtype));
}

/* The matches are sorted by their kind of change. */
static void print_structure(const fx_comparison *c, bool may_fold)
{
    for (size_t start = 0, end = 0; start < c->count; start = end) {
        fx_change change = c->matches[start].change;
        if (change >= FX_CHANGED)
            break;
        while (end < c->count && c->matches[end].change == change)
            end++;
        size_t count = end - start,
               shown = may_fold && count > CLI_GLANCE_ROWS ? CLI_LEADERS : count;
        for (size_t i = 0; i < shown; i++)
            print_structural(&c->matches[start + i]);
        if (shown < count)
            cli_paragraph("and %s more %s; --all lists them", cli_count(count - shown).text,
                          change_names[change]);
    }
    if (!c->same_tensors)
        putchar('\n');
}

/* That a counter has moved is no news to a person. */
static const fx_match *worst_to_name(const fx_comparison *c, bool may_fold)
{
    const fx_match *worst = NULL;
    for (const fx_match *m = c->matches; may_fold && m < c->matches + c->count; m++)
        if (m->distance.unequal && m->a->role != FX_ROLE_COUNTER && (!worst || m->snr < worst->snr))
            worst = m;
    return worst ? worst : c->worst;
}

static void print_signal(const fx_comparison *c, const fx_model *base)
{
    cli_paragraph("SNR and cosine are those of the update from %s, not of the weights.",
                  base->path);
    if (c->total.aa == 0)
        cli_paragraph("The first model has no update: name the newer one first.");
}

static fx_status print_text(const fx_comparison *c, fx_model *a, const fx_model *base,
                            const cli_listing *listing, fx_error *err)
{
    size_t differing = 0;
    for (const fx_match *m = c->matches; m < c->matches + c->count; m++)
        differing += m->change != FX_IDENTICAL;
    print_structure(c, listing->may_fold);
    if (c->worst) {
        const fx_match *worst = worst_to_name(c, listing->may_fold);
        FX_TRY(listing->may_fold ? cli_print_movement(c, a, listing->style, &a->arena, err)
                                 : cli_print_every_change(c, err));
        putchar('\n');
        cli_paragraph("%zu of %zu tensors differ: max error %s, SNR %.1f dB", differing, c->count,
                      fx_format_figure(c->total.max_error).text, fx_distance_snr(&c->total));
        cli_paragraph("The worst is %s, at %.1f dB.", worst->a->name, worst->snr);
        if (base)
            print_signal(c, base);
    } else if (differing && !c->compared_values) {
        cli_paragraph("%zu of %zu tensors differ; no values could be compared", differing,
                      c->count);
    } else if (!c->compared_values) {
        cli_paragraph("Neither model has any values to compare.");
    } else if (differing) {
        cli_paragraph("%zu of %zu tensors differ; the values that can be compared are identical",
                      differing, c->count);
    } else if (!cli_is_quiet()) {
        cli_paragraph("The values of all %zu tensor%s are identical.", c->count,
                      fx_plural(c->count));
    }
    return FX_OK;
}

static void add_snr(cli_json *json, const char *key, double snr)
{
    /* Minus infinity would be null, which stands for identical. */
    cli_json_number(json, key, fmax(snr, -FX_EXTREME_SNR));
}

static void add_figures(cli_json *json, const fx_distance *d, double snr, bool compared)
{
    cli_json_number(json, "max_error", compared ? d->max_error : NAN);
    add_snr(json, "snr_db", snr);
    cli_json_number(json, "cosine", compared ? fx_distance_cosine(d) : NAN);
}

static fx_status print_json(const fx_comparison *c, const fx_model *base, bool accepted,
                            fx_error *err)
{
    cli_json json = cli_json_object();
    cli_json_bool(&json, "identical", is_identical(c));
    cli_json_bool(&json, "accepted", accepted);
    cli_json_string(&json, "signal", base ? "update" : "weights");
    add_figures(&json, &c->total, fx_distance_snr(&c->total),
                c->compared_values || c->same_tensors);
    cli_json_string(&json, "worst_tensor", c->worst ? c->worst->a->name : NULL);
    add_snr(&json, "worst_snr_db", c->worst ? c->worst->snr : INFINITY);
    cli_json_open(&json, "tensors", '[');
    for (const fx_match *m = c->matches; m < c->matches + c->count; m++) {
        cli_json_open(&json, NULL, '{');
        cli_json_string(&json, "name", (m->a ? m->a : m->b)->name);
        cli_json_string(&json, "status", change_names[m->change]);
        if (m->change == FX_RENAMED)
            cli_json_string(&json, "new_name", m->b->name);
        add_figures(&json, &m->distance, m->snr, m->change >= FX_RENAMED);
        cli_json_close(&json, '}');
    }
    cli_json_close(&json, ']');
    return cli_json_print(&json, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    double max_error = INFINITY, min_snr = -INFINITY;
    FX_TRY(cli_number(args, &opt_max_error, 0, INFINITY, &max_error, err));
    FX_TRY(cli_number(args, &opt_min_snr, -INFINITY, INFINITY, &min_snr, err));
    cli_listing listing;
    FX_TRY(cli_read_listing(args, &listing, err));

    fx_model *sides[2];
    for (size_t i = 0; i < FX_COUNT(sides); i++) {
        FX_TRY(cli_open_model(session, args->operands.items[i], &sides[i], err));
        FX_TRY(cli_unlock(session, sides[i], err));
    }
    FX_TRY(fx_roles_settle(sides[0], sides[0], err));
    if (cli_has(args, &opt_include) || cli_has(args, &opt_exclude))
        FX_TRY(cli_choose_tensors(session, sides, FX_COUNT(sides), err));
    const fx_model *base;
    FX_TRY(cli_starting_model(session, &base, err));
    fx_comparison c;
    FX_TRY(fx_compare(&c, sides[0], sides[1], base, &session->arena, &session->ctx, err));

    bool has_limit = isfinite(max_error) || isfinite(min_snr);
    bool accepted =
        is_identical(&c) || (has_limit && c.same_tensors && c.total.max_error <= max_error &&
                             fx_distance_snr(&c.total) >= min_snr);
    if (cli_has(args, &opt_json)) {
        FX_TRY(print_json(&c, base, accepted, err));
    } else {
        FX_TRY(print_text(&c, sides[0], base, &listing, err));
        if (has_limit && !is_identical(&c))
            cli_paragraph("That is %s the limit.", accepted ? "within" : "not within");
    }
    return accepted ? FX_OK : cli_already_reported(err, FX_ERR_DATA);
}

const cli_command cmd_model_diff = {
    .group = "model",
    .verb = "diff",
    .usage = "A B [--base OLD] [--max-error X] [--min-snr DB] [--json]",
    .summary = "compare two models, tensor by tensor",
    .description = "Lists tensors that were added, removed, reshaped or probably renamed, and then "
                   "how far the values of the rest moved, worst first. Exits with 0 if the values "
                   "are identical, or within the limits given, and else with 1. With --base, the "
                   "SNR and cosine are those of the update, A - OLD.",
    .examples = "fx model diff init best\n"
                "fx model diff model.pt small.pbuf --min-snr 20\n"
                "fx model diff last step.pbuf --base init --min-snr 5\n",
    .options = (const cli_option *const[]){&opt_max_error, &opt_min_snr, CLI_LISTING_OPTIONS,
                                           &opt_json, &opt_plan, &opt_base, &opt_select, NULL},
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
