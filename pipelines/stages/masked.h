/* The stage `masked` is no codec of chunks. It holds the settings that rounds/masks/ works by. */
#ifndef FX_PIPELINES_STAGES_MASKED_H
#define FX_PIPELINES_STAGES_MASKED_H

#include "pipelines/pipeline.h"

#define FX_MIN_MASKED_BITS 0.25
#define FX_MAX_MASKED_BITS 32

typedef enum {
    FX_MASKED_ROSTER,
    FX_MASKED_BITS,
    FX_MASKED_KEY_FILE,
    FX_MASKED_LEDGER,
    FX_MASKED_RUN,
    FX_MASKED_DOWN
} fx_masked_setting;

bool fx_pipeline_masks(const fx_pipeline *pipeline);

/* NULL unless it was given. */
static inline const char *fx_masked_text(const fx_pipeline *masked, fx_masked_setting setting)
{
    const fx_value *value = &masked->steps[0].values[setting];
    return value->given ? value->texts[0] : NULL;
}

/* For whatever would let a site's values out unmasked. */
fx_status fx_pipeline_refuse_masked(const fx_pipeline *pipeline, fx_error *err);
/* What the shared model travels by. */
fx_pipeline fx_masked_downloads(const fx_pipeline *masked);

#endif
