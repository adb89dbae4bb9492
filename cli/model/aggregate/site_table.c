/* Among many sites, the text names the remarkable ones and sums up the rest. JSON has them all. */
#include "cli/model/aggregate/site_table.h"

#include <math.h>

/* A screenful. */
enum { MOST_ROWS = 20, MOST_WARNINGS = 5 };

static const struct {
    fx_site_mark mark;
    const char *name;
} mark_names[] = {{FX_SITE_TOO_LARGE, "too-large"},
                  {FX_SITE_OPPOSED, "opposed"},
                  {FX_SITE_UNCHANGED, "unchanged"},
                  {FX_SITE_COPY, "copy"}};

static int gravity(const fx_site_report *report)
{
    return report->marks & (FX_SITE_TOO_LARGE | FX_SITE_OPPOSED) ? 2 : report->marks != 0;
}

static bool is_more_remarkable(const fx_site_report *a, const fx_site_report *b)
{
    return gravity(a) != gravity(b) ? gravity(a) > gravity(b) : a->norm > b->norm;
}

fx_status cli_sites_judge(cli_sites *sites, cli_session *session, fx_model *aggregate,
                          fx_error *err)
{
    if (sites->reports)
        return FX_OK;
    fx_site_report *reports = FX_NEW(&session->arena, fx_site_report, sites->of->count);
    size_t *order = FX_NEW(&session->arena, size_t, sites->of->count);
    if (!reports || !order)
        return fx_out_of_memory(err);
    const fx_updates *updates;
    FX_TRY(fx_aggregate_updates(aggregate, &updates, &session->ctx, err));
    FX_TRY(fx_report_sites(reports, updates, sites->of, err));
    for (size_t i = 0; i < sites->of->count; i++) {
        size_t place = i;
        for (; place > 0 && is_more_remarkable(&reports[i], &reports[order[place - 1]]); place--)
            order[place] = order[place - 1];
        order[place] = i;
        sites->marked += reports[i].marks != 0;
    }
    sites->reports = reports;
    sites->order = order;
    return FX_OK;
}

fx_status cli_sites_complain(const cli_sites *sites, const cli_session *session, fx_error *err)
{
    size_t named = FX_MIN(sites->marked, (size_t)MOST_WARNINGS), rest = sites->marked - named;
    bool refuses = session->ctx.strict && sites->marked > 0;
    for (size_t i = refuses ? 1 : 0; i < named; i++) /* The error names the first. */
        cli_log(CLI_WARNING, "%s",
                fx_report_sentence(sites->reports, sites->order[i], sites->of).text);
    if (rest > 0)
        cli_log(CLI_WARNING, "%s more of the sites %s marked; --json lists every site",
                cli_count(rest).text, rest == 1 ? "is" : "are");
    if (!refuses)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "leave that site out, or run without --strict", "%s",
                             fx_report_sentence(sites->reports, sites->order[0], sites->of).text);
}

static fx_line remarks(const fx_site_report *report)
{
    fx_line list = {""};
    for (size_t i = 0; i < FX_COUNT(mark_names); i++)
        if (report->marks & mark_names[i].mark)
            fx_line_add(&list, ", ", "%s", mark_names[i].name);
    if (report->clipped)
        fx_line_add(&list, ", ", "clipped");
    return list.text[0] ? list : (fx_line){"-"};
}

static void add_row(fx_table *table, const char *path, const fx_site_report *report)
{
    fx_cell(table, "%s", path);
    fx_cell(table, "%s", fx_format_number(report->weight).text);
    fx_cell(table, "%s", fx_format_figure(report->norm).text);
    fx_cell(table, "%s",
            isnan(report->cosine) ? "-" : fx_label_printf("%.2f", report->cosine).text);
    fx_cell(table, "%s", report->tensor ? report->tensor : "-");
    fx_cell(table, "%s", remarks(report).text);
}

static void sum_up_the_rest(const cli_sites *sites, size_t shown)
{
    double least = INFINITY, most = 0;
    size_t marked = 0, clipped = 0, rest = sites->of->count - shown;
    for (size_t i = shown; i < sites->of->count; i++) {
        const fx_site_report *report = &sites->reports[sites->order[i]];
        least = fmin(least, report->norm);
        most = fmax(most, report->norm);
        marked += report->marks != 0;
        clipped += report->clipped;
    }
    cli_paragraph("And %s more: norms from %s to %s, %s marked, %s clipped. --json lists them all.",
                  cli_count(rest).text, fx_format_figure(least).text, fx_format_figure(most).text,
                  cli_count(marked).text, cli_count(clipped).text);
}

fx_status cli_sites_print(const cli_sites *sites, fx_error *err)
{
    const fx_aggregation *of = sites->of;
    const fx_table_column columns[] = {{"site", false, 0},
                                       {"weight", true, 1},
                                       {of->base ? "update norm" : "from result", true, 0},
                                       {"cosine", true, 2},
                                       {"stands out in", false, FX_EXTRA_COLUMN},
                                       {"remarks", false, 0}};
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    size_t shown = FX_MIN(of->count, (size_t)MOST_ROWS);
    for (size_t row = 0; row < shown; row++) {
        size_t site = shown < of->count ? sites->order[row] : row;
        add_row(&table, of->sites[site]->path, &sites->reports[site]);
    }
    FX_TRY(cli_table_print(&table, err));
    if (shown < of->count)
        sum_up_the_rest(sites, shown);
    return FX_OK;
}

void cli_sites_json(const cli_sites *sites, cli_json *json)
{
    const fx_model *const *models = sites->of->sites;
    cli_json_open(json, "sites", '[');
    for (size_t site = 0; site < sites->of->count; site++) {
        const fx_site_report *report = &sites->reports[site];
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "path", models[site]->path);
        cli_json_number(json, "weight", report->weight);
        cli_json_number(json, "norm", report->norm);
        cli_json_number(json, "cosine", report->cosine);
        cli_json_string(json, "tensor", report->tensor);
        cli_json_bool(json, "outlier", report->marks != 0);
        cli_json_open(json, "marks", '[');
        for (size_t i = 0; i < FX_COUNT(mark_names); i++)
            if (report->marks & mark_names[i].mark)
                cli_json_string(json, NULL, mark_names[i].name);
        cli_json_close(json, ']');
        cli_json_string(json, "copy_of",
                        report->marks & FX_SITE_COPY ? models[report->copy_of]->path : NULL);
        cli_json_bool(json, "clipped", report->clipped);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
}
