/* The table of stages, alone in its file so that a test can link another. */
#include "pipelines/stage.h"

extern const fx_stage fx_stage_zstd, fx_stage_encrypted, fx_stage_kc, fx_stage_skc, fx_stage_eden,
    fx_stage_masked;

/* Where a record fits two of OpenFL's layouts, the earlier row has it. */
const fx_stage *const fx_stages[] = {
    &fx_stage_none, &fx_stage_zstd, &fx_stage_quantize, &fx_stage_encrypted, &fx_stage_masked,
    &fx_stage_kc,   &fx_stage_stc,  &fx_stage_skc,      &fx_stage_eden,      &fx_stage_random_shift,
    NULL,
};
