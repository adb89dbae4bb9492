/* Puts the sites' marks into words, warnings and a table. */
#include "pipelines/rounds/screen/report.h"

#include <math.h>

#include "core/base/printable.h"

enum { MOST_MARKS = 4, MOST_WARNINGS = 5 };

/* Names the site's marks, and says what is wrong with it. */
static fx_line faults_of(const fx_site_summary *site, const char **names, const fx_aggregation *of)
{
    fx_line faults = {""};
    if (site->not_finite) {
        *names++ = "not-finite";
        fx_line_add(&faults, ", and ",
                    isnan(site->norm)
                        ? "has NaN in tensor '%s'"
                        : "is infinite in tensor '%s', which is not the same at every site",
                    site->tensor);
    }
    if (site->unrelated) {
        *names++ = "unrelated";
        fx_line_add(&faults, ", and ", "looks like %s",
                    of->adds_updates ? "a model, and not a difference"
                                     : "a difference, and not a model");
    }
    if (site->too_large || site->large) {
        *names++ = site->large ? "large" : "too-large";
        fx_line_add(&faults, ", and ", "is %s large (%.3g times the usual, most of all in '%s')",
                    site->large ? "very" : "far too", site->times_usual,
                    site->tensor ? site->tensor : "");
    }
    if (site->opposed || site->contrary) {
        *names = site->opposed ? "opposed" : "contrary";
        fx_line_add(&faults, ", and ", "is %s to the other sites (cosine %.2f)", *names++,
                    site->cosine);
    }
    if (site->unchanged) {
        *names++ = "unchanged";
        fx_line_add(&faults, ", and ", "is unchanged from the base");
    }
    if (site->copy) {
        *names = "copy";
        fx_line_add(&faults, ", and ", "is a copy of '%s'", of->sites[site->copy_of]->path);
    }
    return faults;
}

/* False if memory runs out. */
static bool put_in_words(fx_site_summary *site, const char *name, const fx_aggregation *of,
                         fx_arena *arena)
{
    const char **names = FX_NEW(arena, const char *, MOST_MARKS + 1);
    if (!names || (site->tensor && !(site->tensor = fx_arena_strdup(arena, site->tensor))))
        return false;
    fx_line faults = faults_of(site, names, of);
    site->marks = names;
    if (names[0])
        site->warning = fx_arena_printf(arena, "'%s' %s%s", name, faults.text,
                                        site->skipped ? ", so it is left out" : "");
    site->name = fx_arena_strdup(arena, name);
    return site->name && (site->warning || !names[0]);
}

static int gravity(const fx_site_summary *site)
{
    if (site->refused)
        return 3;
    return site->not_finite || site->unrelated || site->too_large || site->opposed
               ? 2
               : site->warning != NULL;
}

static bool is_more_remarkable(const fx_site_summary *a, const fx_site_summary *b)
{
    return gravity(a) != gravity(b) ? gravity(a) > gravity(b) : a->norm > b->norm;
}

fx_status fx_report_put_in_words(fx_report *report, fx_site_summary *sites,
                                 const fx_aggregation *of, fx_error *err)
{
    for (size_t i = 0; i < of->count; i++)
        if (!put_in_words(&sites[i], of->sites[i]->path, of, &report->arena))
            return fx_out_of_memory(err);
    return FX_OK;
}

fx_status fx_report_list(fx_report *report, fx_site_summary *sites, size_t count, fx_error *err)
{
    size_t *order = FX_NEW(&report->arena, size_t, count);
    if (!order)
        return fx_out_of_memory(err);
    report->total_weight = 0;
    for (size_t i = 0; i < count; i++) {
        size_t place = i;
        for (; place > 0 && is_more_remarkable(&sites[i], &sites[order[place - 1]]); place--)
            order[place] = order[place - 1];
        order[place] = i;
        report->marked += sites[i].warning != NULL;
        report->total_weight += sites[i].skipped ? 0 : sites[i].weight;
        report->skipped += sites[i].skipped;
        report->refused += sites[i].refused;
    }
    report->sites = sites;
    report->count = count;
    report->order = order;
    return FX_OK;
}

fx_status fx_report_complain(const fx_report *report, const fx_context *ctx, fx_error *err)
{
    size_t named = FX_MIN(report->marked, (size_t)MOST_WARNINGS), rest = report->marked - named;
    const fx_site_summary *culprit = NULL; /* The error names it. */
    for (size_t i = 0; ctx->strict && !culprit && i < report->marked; i++)
        if (!report->sites[report->order[i]].skipped)
            culprit = &report->sites[report->order[i]];
    for (size_t i = 0; i < named; i++)
        if (&report->sites[report->order[i]] != culprit)
            fx_warn(ctx, "%s", report->sites[report->order[i]].warning);
    if (rest > 0)
        fx_warn(ctx, "%zu more of the sites %s marked", rest, rest == 1 ? "is" : "are");
    if (!culprit)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("leave that site out, or do without %s", fx_option("strict")),
                             "%s", culprit->warning);
}

static void add_row(fx_table *table, const fx_site_summary *site)
{
    fx_line remarks = {""};
    for (const char *const *name = site->marks; *name; name++)
        fx_line_add(&remarks, ", ", "%s", *name);
    if (site->clipped)
        fx_line_add(&remarks, ", ", "clipped");
    if (site->skipped)
        fx_line_add(&remarks, ", ", "skipped");
    fx_cell(table, "%s", site->name);
    fx_cell(table, "%s", fx_format_number(site->weight).text);
    fx_cell(table, "%s", site->not_finite ? "-" : fx_format_figure(site->norm).text);
    fx_cell(table, "%s", isnan(site->cosine) ? "-" : fx_label_printf("%.2f", site->cosine).text);
    fx_cell(table, "%s", site->tensor ? site->tensor : "-");
    fx_cell(table, "%s", remarks.text[0] ? remarks.text : "-");
}

#define COLUMNS(norm)                                                                  \
    {                                                                                  \
        {"site", false, 0}, {"weight", true, 1}, {norm, true, 0}, {"cosine", true, 2}, \
            {"stands out in", false, FX_EXTRA_COLUMN},                                 \
        {                                                                              \
            "remarks", false, 0                                                        \
        }                                                                              \
    }

fx_table fx_report_table(const fx_report *report, size_t most_rows)
{
    static const fx_table_column from_base[] = COLUMNS("update norm"),
                                 from_result[] = COLUMNS("from result");
    fx_table table = {.columns = report->has_base ? from_base : from_result,
                      .count = FX_COUNT(from_base)};
    for (size_t row = 0; row < FX_MIN(report->count, most_rows); row++)
        add_row(&table, &report->sites[report->count > most_rows ? report->order[row] : row]);
    return table;
}
