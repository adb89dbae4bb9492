/* Copies the report on the sites for a caller, and lays it out as a table. */
#include "pipelines/api/round_report.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/json.h"
#include "pipelines/rounds/screen/report.h"

struct fx_round_report {
    fx_site_summary *sites;
    size_t count;
    const char *text;
    fx_arena arena;
};

enum { NAME, WEIGHT, NORM, COSINE, TENSOR, REMARKS, COLUMNS, GAP = 2 };

typedef struct {
    const char *cells[COLUMNS];
} row;

static const row titles = {{"site", "weight", "norm", "cosine", "stands out in", "remarks"}};

static fx_status summarise(fx_round_report *self, const fx_site_report *reports, size_t index,
                           const fx_aggregation *of, fx_error *err)
{
    const fx_site_report *report = &reports[index];
    fx_site_summary *site = &self->sites[index];
    *site = (fx_site_summary){.name = fx_arena_strdup(&self->arena, of->sites[index]->path),
                              .weight = report->weight,
                              .norm = report->norm,
                              .cosine = report->cosine,
                              .too_large = report->marks & FX_SITE_TOO_LARGE,
                              .opposed = report->marks & FX_SITE_OPPOSED,
                              .unchanged = report->marks & FX_SITE_UNCHANGED,
                              .copy = report->marks & FX_SITE_COPY,
                              .copy_of = report->copy_of,
                              .clipped = report->clipped};
    if (report->tensor)
        site->tensor = fx_arena_strdup(&self->arena, report->tensor);
    if (report->marks)
        site->warning = fx_arena_strdup(&self->arena, fx_report_sentence(reports, index, of).text);
    bool is_whole =
        site->name && (site->tensor || !report->tensor) && (site->warning || !report->marks);
    return is_whole ? FX_OK : fx_out_of_memory(err);
}

/* A name that could forge a line of the log is quoted, as in JSON. */
static const char *safe_name(fx_arena *arena, const char *name)
{
    fx_buf quoted = {0};
    fx_json_string(&quoted, name);
    bool is_plain = quoted.size == strlen(name) + strlen("\"\"");
    const char *safe = is_plain ? name : fx_arena_strdup(arena, fx_buf_text(&quoted));
    safe = quoted.failed ? NULL : safe;
    fx_buf_release(&quoted);
    return safe;
}

static fx_line remarks_on(const fx_site_summary *site)
{
    const char *const remarks[] = {site->too_large ? "too-large" : NULL,
                                   site->opposed ? "opposed" : NULL,
                                   site->unchanged ? "unchanged" : NULL, site->copy ? "copy" : NULL,
                                   site->clipped ? "clipped" : NULL};
    fx_line line = {""};
    for (size_t i = 0; i < FX_COUNT(remarks); i++)
        if (remarks[i])
            fx_line_add(&line, ", ", "%s", remarks[i]);
    return line.text[0] ? line : (fx_line){"-"};
}

static row row_for(fx_arena *arena, const fx_site_summary *site)
{
    return (row){{
        [NAME] = safe_name(arena, site->name),
        [WEIGHT] = fx_arena_printf(arena, "%.10g", site->weight),
        [NORM] = fx_arena_printf(arena, "%.4g", site->norm),
        [COSINE] = isnan(site->cosine) ? "-" : fx_arena_printf(arena, "%.2f", site->cosine),
        [TENSOR] = site->tensor ? safe_name(arena, site->tensor) : "-",
        [REMARKS] = fx_arena_strdup(arena, remarks_on(site).text),
    }};
}

/* In code points: a log has no terminal to ask. */
static size_t width_of(const char *text)
{
    size_t width = 0;
    for (fx_cursor rest = fx_cursor_over(fx_span_of(text)); rest.left; fx_utf8_take(&rest))
        width++;
    return width;
}

static void append_row(fx_buf *text, const row *line, const size_t *widths)
{
    size_t owed = 0; /* Spaces, which no line ends in. */
    for (size_t i = 0; i < COLUMNS; i++) {
        size_t spare = widths[i] - width_of(line->cells[i]);
        bool is_number = i == WEIGHT || i == NORM || i == COSINE;
        fx_buf_fill(text, ' ', owed + (is_number ? spare : 0));
        fx_buf_puts(text, line->cells[i]);
        owed = GAP + (is_number ? 0 : spare);
    }
}

static fx_status lay_out(fx_round_report *self, fx_error *err)
{
    size_t widths[COLUMNS] = {0};
    row *rows = FX_NEW(&self->arena, row, self->count + 1);
    if (!rows)
        return fx_out_of_memory(err);
    for (size_t i = 0; i <= self->count; i++) {
        rows[i] = i ? row_for(&self->arena, &self->sites[i - 1]) : titles;
        for (size_t column = 0; column < COLUMNS; column++) {
            if (!rows[i].cells[column])
                return fx_out_of_memory(err);
            widths[column] = FX_MAX(widths[column], width_of(rows[i].cells[column]));
        }
    }

    fx_buf text = {0};
    for (size_t i = 0; i <= self->count; i++) {
        fx_buf_puts(&text, i ? "\n" : "");
        append_row(&text, &rows[i], widths);
    }
    self->text = fx_arena_strdup(&self->arena, fx_buf_text(&text));
    bool is_whole = self->text && !text.failed;
    fx_buf_release(&text);
    return is_whole ? FX_OK : fx_out_of_memory(err);
}

fx_status fx_round_report_new(fx_round_report **report, fx_model *aggregate,
                              const fx_aggregation *of, const fx_context *ctx, fx_error *err)
{
    fx_round_report *self = *report = calloc(1, sizeof *self);
    if (!self)
        return fx_out_of_memory(err);
    fx_site_report *reports = FX_NEW(&self->arena, fx_site_report, of->count);
    self->sites = FX_NEW(&self->arena, fx_site_summary, of->count);
    self->count = of->count;
    if (!reports || !self->sites)
        return fx_out_of_memory(err);

    const fx_updates *updates;
    FX_TRY(fx_aggregate_updates(aggregate, &updates, ctx, err));
    FX_TRY(fx_report_sites(reports, updates, of, err));
    for (size_t i = 0; i < of->count; i++)
        FX_TRY(summarise(self, reports, i, of, err));
    return lay_out(self, err);
}

const fx_site_summary *fx_round_report_site(const fx_round_report *report, size_t index)
{
    return index < report->count ? &report->sites[index] : NULL;
}

const char *fx_round_report_text(const fx_round_report *report)
{
    return report->text;
}

void fx_round_report_free(fx_round_report *report)
{
    if (report)
        fx_arena_release(&report->arena);
    free(report);
}
