/* Settles what each member's factors mean, and the rank and the config of the result. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_SCALES_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_SCALES_H

#include "pipelines/rounds/adapters/adapters.h"

/* The configs come first, then the pairs, and then the rest. */
fx_status fx_adapters_read_configs(fx_adapters *self, const fx_round_request *given, fx_error *err);
fx_status fx_adapters_settle(fx_adapters *self, const fx_strategy *strategy, fx_error *err);

#endif
