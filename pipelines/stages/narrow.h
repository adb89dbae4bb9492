/* The setting that each of fx's stages has. OpenFL averages in float64, which would double what is
 * sent. */
#ifndef FX_PIPELINES_STAGES_NARROW_H
#define FX_PIPELINES_STAGES_NARROW_H

#include "pipelines/pipeline.h"

#define FX_NARROW_SETTING                                                \
    {                                                                    \
        "narrow", FX_SETTING_BOOLEAN, 0, 1, 0,                           \
            .help = "store float64 as float32, as OpenFL's pipelines do" \
    }

/* For a stage's `stored_dtype`. */
static inline fx_dtype fx_narrowed_dtype(const fx_step *step, fx_dtype dtype)
{
    return dtype == FX_F64 && fx_step_value(step, "narrow")->number != 0 ? FX_F32 : dtype;
}

#endif
