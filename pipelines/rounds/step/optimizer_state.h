/* A file that keeps an optimizer's moments from one round to the next. It also keeps those that
 * the last step started from, so that it can be taken again. fx-pbuf(5) gives the layout. */
#ifndef FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_STATE_H
#define FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_STATE_H

#include "pipelines/pbuf/pack.h"
#include "pipelines/rounds/step/optimizer.h"
#include "pipelines/rounds/step/trail.h"

/* What a state says of its last step. */
typedef struct {
    uint32_t number; /* The first step is 1. */
    uint64_t base;   /* The checksum of the file that it started from. */
    uint64_t sites;  /* The sum of theirs if the output replaced the base; else zero. */
    int32_t round;   /* The output's, or zero if its format has none. */
    bool is_lossy;   /* The output's pipeline. */
} fx_step_record;

/* Set the first group, leave the rest zero, and release it even after a failure. */
typedef struct {
    const fx_model *old;       /* The file so far, ready to read, or NULL. */
    const fx_model *base_file; /* What the request's base is a view of. */
    fx_dtype stored;           /* What the output's floats are cast to, or else FX_F64. */
    fx_step_record record;     /* fx_optimizer_state_resume sets its number and base. */

    bool is_repeat;
    fx_trail trail;
    fx_model *moments[FX_MAX_MOMENTS];
    fx_arena arena;
} fx_optimizer_state;

/* Checks all of the old file, and that it belongs to the base. Gives the request its moments. */
fx_status fx_optimizer_state_resume(fx_optimizer_state *state, fx_server_step_request *request,
                                    const fx_context *ctx, fx_error *err);
/* `out` seeks. The options need only an exact pipeline of fx's own stages, and its audience. */
fx_status fx_optimizer_state_write(fx_optimizer_state *state, const fx_server_step_request *request,
                                   const fx_server_step *step, fx_outfile *out,
                                   fx_pack_options options, const fx_context *ctx, fx_error *err);
void fx_optimizer_state_release(fx_optimizer_state *state);

#endif
