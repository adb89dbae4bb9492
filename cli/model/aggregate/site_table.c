/* Among many sites, the text names the remarkable ones and sums up the rest. JSON has them all. */
#include "cli/model/aggregate/site_table.h"

#include <math.h>

#include "cli/term/term.h"

/* A screenful. */
enum { MOST_ROWS = 20 };

static void sum_up_the_rest(const fx_report *report, size_t rows)
{
    double least = INFINITY, most = 0;
    size_t marked = 0, clipped = 0, rest = report->count - rows;
    for (size_t i = rows; i < report->count; i++) {
        const fx_site_summary *site = &report->sites[report->order[i]];
        least = fmin(least, site->norm);
        most = fmax(most, site->norm);
        marked += site->warning != NULL;
        clipped += site->clipped;
    }
    cli_paragraph("And %s more: norms from %s to %s, %s marked, %s clipped. --json lists them all.",
                  cli_count(rest).text, fx_format_figure(least).text, fx_format_figure(most).text,
                  cli_count(marked).text, cli_count(clipped).text);
}

fx_status cli_sites_print(const fx_report *report, fx_error *err)
{
    size_t rows = FX_MAX((size_t)MOST_ROWS, report->refused + report->skipped);
    fx_table table = fx_report_table(report, rows);
    FX_TRY(cli_table_print(&table, err));
    if (report->count > rows)
        sum_up_the_rest(report, rows);
    return FX_OK;
}

void cli_sites_json(const fx_report *report, cli_json *json)
{
    cli_json_open(json, "sites", '[');
    for (const fx_site_summary *site = report->sites; site < report->sites + report->count;
         site++) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "path", site->name);
        cli_json_number(json, "weight", site->weight);
        cli_json_number(json, "norm", site->norm);
        cli_json_number(json, "cosine", site->cosine);
        cli_json_string(json, "tensor", site->tensor);
        cli_json_bool(json, "outlier", site->warning != NULL);
        cli_json_open(json, "marks", '[');
        for (const char *const *name = site->marks; *name; name++)
            cli_json_string(json, NULL, *name);
        cli_json_close(json, ']');
        cli_json_string(json, "copy_of", site->copy ? report->sites[site->copy_of].name : NULL);
        cli_json_bool(json, "clipped", site->clipped);
        cli_json_bool(json, "skipped", site->skipped);
        cli_json_bool(json, "refused", site->refused);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
}
