/* Which site is off: how each site's update compares with the others'. Only weights are judged,
 * and every site has one voice, so that a heavy or huge one cannot set the standard. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_REPORT_H
#define FX_PIPELINES_ROUNDS_SCREEN_REPORT_H

#include "pipelines/rounds/combine/aggregate.h"

typedef enum {
    FX_SITE_TOO_LARGE = 1 << 0,
    FX_SITE_OPPOSED = 1 << 1,   /* Only with a base. */
    FX_SITE_UNCHANGED = 1 << 2, /* Only with a base. */
    FX_SITE_COPY = 1 << 3,
} fx_site_mark;

typedef struct {
    double weight;
    double norm;        /* Of the update before clipping: against the base, or else the result. */
    double cosine;      /* With the other sites' consensus. NaN if either has no direction. */
    const char *tensor; /* Where it stands out most, or NULL. The name is the aggregate's. */
    unsigned marks;     /* Any of fx_site_mark. */
    double times_usual; /* With FX_SITE_TOO_LARGE: its size over that of the middle site. */
    size_t copy_of;     /* With FX_SITE_COPY: the first site that has the same weights. */
    bool clipped;
} fx_site_report;

/* Fills in a report for each of the `of->count` sites. */
fx_status fx_report_sites(fx_site_report *reports, const fx_updates *updates,
                          const fx_aggregation *of, fx_error *err);

/* What is wrong with a site, starting with its path. Empty if it has no marks. */
fx_line fx_report_sentence(const fx_site_report *reports, size_t site, const fx_aggregation *of);

#endif
