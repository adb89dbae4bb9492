/* The sites' updates side by side, and the figures by which they are compared. A site that has been
 * marked as bad or a repeat, or that counts for nothing, has no voice: it is measured, but does not
 * count towards what is usual. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_LINEUP_H
#define FX_PIPELINES_ROUNDS_SCREEN_LINEUP_H

#include "pipelines/rounds/combine/method.h"
#include "pipelines/rounds/combine/updates.h"
#include "pipelines/rounds/screen/site_summary.h"

/* Set the first group, leave the rest zero, and release the arena. */
typedef struct {
    fx_site_summary *reports;
    const fx_updates *updates;
    const fx_aggregation *of;

    fx_arena arena;
    bool has_weights;              /* If false, there is nothing to compare. */
    size_t *tensors, tensor_count; /* The weights that some site has moved. */
    size_t *starts;                /* Where each begins in a row, and where the last ends. */
    float *rows;                   /* For each site, `width` values of its update. */
    size_t width;
    double *lengths; /* For each of `tensors`, the norm of each site's update. */
    double *sizes;   /* Of each site's update, as if it had sent every tensor. */
    double *sorted;  /* Working room for a number from each site. */
} fx_lineup;

static inline bool fx_lineup_has_voice(const fx_lineup *lineup, size_t site)
{
    const fx_site_summary *report = &lineup->reports[site];
    return fx_site_counts(lineup->of, site) &&
           !(report->too_large || report->opposed || report->contrary || report->unchanged ||
             report->copy);
}

/* Call these three in this order. */
fx_status fx_lineup_init(fx_lineup *lineup, fx_error *err);
bool fx_lineup_look_alike(const fx_lineup *lineup, size_t a, size_t b);
/* Sets `sizes`, and the `tensor` of each report. */
void fx_lineup_find_sizes(fx_lineup *lineup);

/* Sets the `cosine` of each report. `agreements` gets, for each site, the mean cosine between two
 * of the other voices. */
fx_status fx_lineup_find_cosines(fx_lineup *lineup, double *agreements, fx_error *err);

/* Of a number for each site, puts those of the voices into `sorted`, and counts them. */
size_t fx_lineup_sort(const fx_lineup *lineup, const double *numbers);
/* The same, but it returns the middle one, or zero. */
double fx_lineup_middle(const fx_lineup *lineup, const double *numbers);

#endif
