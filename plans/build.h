/* Turns a plan's compression_pipeline section into a pipeline, and back. */
#ifndef FX_PLANS_BUILD_H
#define FX_PLANS_BUILD_H

#include "pipelines/pipeline.h"
#include "plans/plan.h"

#define FX_PIPELINE_SECTION "compression_pipeline"
/* A setting of the whole section: OpenFL's own calls, which write the init file, keep every bit. */
#define FX_EXACT_INIT "exact_init"

typedef enum {
    FX_FLAW_SHAPE, /* The section is not laid out as a template and its settings. */
    FX_FLAW_UNKNOWN_CLASS,
    FX_FLAW_UNKNOWN_SETTING,
    FX_FLAW_VALUE,
    FX_FLAW_CHAIN,
    /* fx can build the pipeline in spite of these. */
    FX_FLAW_IGNORED_SETTING, /* OpenFL's classes take any keyword. */
    FX_FLAW_TEXT_FOR_NUMBER, /* They do not convert one, though. */
} fx_flaw;

/* Hears of each flaw, described in `problem`. If it returns FX_OK, the build goes on. */
typedef fx_status fx_flaw_fn(void *user, fx_flaw flaw, const fx_node *where, fx_error *problem);

typedef struct {
    fx_pipeline pipeline;
    const char *custom; /* The template, if it is a class that fx does not have; then no steps. */
    bool complete;      /* No flaw kept a stage or a setting out. */
    const fx_node *exact_init; /* NULL if it is not given. */
} fx_plan_pipeline;

/* What a whole model is packed with: the plan's pipeline or, with fx's classes, its exact form. */
fx_pipeline fx_plan_state_pipeline(const fx_plan *plan, const fx_pipeline *planned);

fx_status fx_plan_build_with(fx_plan *plan, fx_plan_pipeline *built, fx_flaw_fn *on_flaw,
                             void *user, fx_error *err);
/* Stops at the first flaw that matters, naming its place, and warns of ignored settings. */
fx_status fx_plan_build(fx_plan *plan, fx_plan_pipeline *built, const fx_context *ctx,
                        fx_error *err);

/* The compression_pipeline section, with the settings that were given and a comment on each. The
 * text lives in the arena, and is NULL if memory runs out. */
const char *fx_pipeline_section(const fx_pipeline *pipeline, fx_arena *arena);

#endif
