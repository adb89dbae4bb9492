/* The report on a round, and its wording. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_REPORT_H
#define FX_PIPELINES_ROUNDS_SCREEN_REPORT_H

#include "core/base/table.h"
#include "pipelines/rounds/adapters/summary.h"
#include "pipelines/rounds/combine/aggregate.h"
#include "pipelines/rounds/screen/site_summary.h"

/* It borrows nothing: release its arena. */
typedef struct {
    fx_site_summary *sites; /* NULL until they have been screened. */
    size_t count, marked, skipped, refused;
    size_t *order; /* The sites, from the most remarkable to the least. */
    bool has_base;
    double total_weight;
    int32_t round;  /* The result's. */
    uint32_t step;  /* Of an optimizer that keeps a state. The first is 1. */
    bool is_repeat; /* That step had been taken before. */
    fx_adapter_summary adapters;
    fx_arena arena;
} fx_report;

/* Gives each site of `of` its name, the names of its marks, and its warning. */
fx_status fx_report_put_in_words(fx_report *report, fx_site_summary *sites,
                                 const fx_aggregation *of, fx_error *err);
/* Makes those the report's sites, and ranks them: any that were refused come first. */
fx_status fx_report_list(fx_report *report, fx_site_summary *sites, size_t count, fx_error *err);

/* Warns of the marked sites or, under `strict`, refuses any that were not skipped. */
fx_status fx_report_complain(const fx_report *report, const fx_context *ctx, fx_error *err);

/* A row for each site in their order; or, if they are more, for the `most_rows` most remarkable. */
fx_table fx_report_table(const fx_report *report, size_t most_rows);

#endif
