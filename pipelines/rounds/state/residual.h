/* The state of a lossy sender: what its last pack lost, for the next pack to add. */
#ifndef FX_PIPELINES_ROUNDS_STATE_RESIDUAL_H
#define FX_PIPELINES_ROUNDS_STATE_RESIDUAL_H

#include "pipelines/rounds/state/state.h"

/* The index of a model's residual: only floats lose anything. Free it even after a failure. */
fx_status fx_residual_index(fx_model **index, const fx_model *model, fx_error *err);

/* Set the record of `next`, leave the rest zero, and release it even after a failure. */
typedef struct {
    fx_state next;
    fx_model *index;
    fx_state_writer writer;
} fx_residual;

/* For a residual that is written while the model is packed, so that it is never held. */
fx_status fx_residual_begin(fx_residual *residual, const fx_model *model, const fx_state *last,
                            fx_state_target *target, const fx_context *ctx, fx_error *err);
/* Makes one pack of the model use it. When that pack has succeeded, the target is complete. */
void fx_residual_attach(fx_residual *residual, fx_pack_options *options);
void fx_residual_release(fx_residual *residual);

#endif
