/* Whether the sites sent what they are said to have sent: models that come from one start, or else
 * differences. Training leaves its start in the weights, so a glance at a few matrices tells. */
#ifndef FX_PIPELINES_ROUNDS_SITES_ORIGINS_H
#define FX_PIPELINES_ROUNDS_SITES_ORIGINS_H

#include "pipelines/rounds/combine/aggregation.h"

/* Refuses a difference given as a model, a model given as a difference, and sites that share no
 * starting model. The sites may still differ in their tensors. `unrelated` is set for each site
 * that the base shows to be at fault. */
fx_status fx_check_origins(const fx_aggregation *of, bool *unrelated, fx_error *err);

#endif
