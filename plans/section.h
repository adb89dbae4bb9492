/* Writes a pipeline as a plan has it. */
#ifndef FX_PLANS_SECTION_H
#define FX_PLANS_SECTION_H

#include "pipelines/pipeline.h"

/* The compression_pipeline section, with the settings that were given and a comment on each. The
 * text lives in the arena, and is NULL if memory runs out. */
const char *fx_pipeline_section(const fx_pipeline *pipeline, fx_arena *arena);

#endif
