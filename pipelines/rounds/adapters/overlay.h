/* A model with other tensors in place of its modules' factors. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_OVERLAY_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_OVERLAY_H

#include "pipelines/rounds/adapters/module.h"

/* The modules are solved. Those that are plain stay as they are. Both they and the model beneath
 * must outlive the overlay. */

/* A member's stand-in has its place for one factor, and a zero for the other. */
fx_status fx_overlay_places(fx_model **stand_in, const fx_module *modules, size_t count,
                            size_t member, fx_error *err);
/* The aggregate of the stand-ins gets the result's factors. */
fx_status fx_overlay_factors(fx_model **result, const fx_model *aggregate, const fx_module *modules,
                             size_t count, fx_error *err);

#endif
