/* The server's side of a masked round: the uploads become one site, which holds their average. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_SUM_H
#define FX_PIPELINES_ROUNDS_MASKS_SUM_H

#include "pipelines/rounds/masks/mean.h"
#include "pipelines/rounds/masks/roll.h"

/* Starts as {0}, and must not move. Release it even after a failure. */
typedef struct {
    fx_round_request request; /* As it was given, but with that one site and the next map. */

    fx_roll roll; /* Private, as are the rest. */
    fx_reader *words[FX_MAX_ROSTER];
    fx_masked_mean mean;
} fx_masked_sum;

/* True if any site is a masked upload. */
bool fx_round_is_masked(const fx_round_request *request);

/* Checks all the uploads, to their last word. They must outlive the sum. */
fx_status fx_masked_sum_init(fx_masked_sum *sum, const fx_round_request *request,
                             const fx_context *ctx, fx_error *err);
void fx_masked_sum_release(fx_masked_sum *sum);

#endif
