/* OpenFL's layouts have no place for a value that must stay exact. All that fx can do for a tensor
 * that they ruin is to say so. */
#ifndef FX_PIPELINES_OPENFL_GUARD_H
#define FX_PIPELINES_OPENFL_GUARD_H

#include "pipelines/openfl/layout.h"

/* Runs the step's `forward`, and warns if the tensor comes out far worse than it should. */
fx_status fx_layout_forward(const fx_step *step, const fx_tensor *tensor, float *values,
                            fx_layout_output *out, const fx_context *ctx, fx_error *err);

#endif
