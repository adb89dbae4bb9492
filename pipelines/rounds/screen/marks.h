/* Which site is off: how each site's update compares with the others'. Only weights are judged,
 * and every site has one voice, so that a heavy or huge one cannot set the standard. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_MARKS_H
#define FX_PIPELINES_ROUNDS_SCREEN_MARKS_H

#include "pipelines/rounds/combine/aggregate.h"
#include "pipelines/rounds/screen/site_summary.h"

/* Fills in the figures and marks of each site. The tensors' names are the aggregate's. */
fx_status fx_mark_sites(fx_site_summary *reports, const fx_updates *updates,
                        const fx_aggregation *of, const fx_context *ctx, fx_error *err);

/* Whether clipping brings a site that is too large back in line with the others. */
bool fx_clip_tames(const fx_site_summary *site, const fx_aggregation *of);

#endif
