/* The roll call of a masked round: whether the uploads are one from each site, all for one sum. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_ROLL_H
#define FX_PIPELINES_ROUNDS_MASKS_ROLL_H

#include "pipelines/rounds/masks/header.h"
#include "pipelines/rounds/masks/map.h"
#include "pipelines/rounds/request/request.h"

/* What the uploads have in common. Starts as {0}; release it even after a failure. */
typedef struct {
    fx_mask_header header;
    fx_map map;
    fx_model *base; /* The map's: a view, with the roles that the sites found. */
} fx_roll;

/* Refuses uploads whose masks would not cancel, and names what it can. The request has a base, and
 * only masked sites. */
fx_status fx_roll_call(fx_roll *roll, const fx_round_request *request, const fx_context *ctx,
                       fx_error *err);
void fx_roll_release(fx_roll *roll);

#endif
