/* Takes a model's fingerprint from what somebody else reads of it, so that it is decoded once. */
#ifndef FX_CORE_MEASURE_TAP_H
#define FX_CORE_MEASURE_TAP_H

#include "core/measure/fingerprint.h"

/* A model that reads just as `source` does, which has its names indexed and must outlive it. Free
 * it even after a failure. */
fx_status fx_tap_new(fx_model **tap, const fx_model *source, fx_error *err);
/* Reads the tensors that were left out. The source then remembers its fingerprint. */
fx_status fx_tap_finish(const fx_model *tap, const fx_context *ctx, fx_error *err);

#endif
