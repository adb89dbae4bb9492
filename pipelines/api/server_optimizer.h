/* A caller's optimizer, and a caller's settings for a round. */
#ifndef FX_PIPELINES_API_SERVER_OPTIMIZER_H
#define FX_PIPELINES_API_SERVER_OPTIMIZER_H

#include "pipelines/api/party.h"
#include "pipelines/rounds/strategy.h"

struct fx_server_optimizer {
    fx_strategy strategy; /* It has no method. */
    fx_party party;
    fx_pipe *own_pipe; /* If the caller gave none. */
};

/* A field that is zero is not given, unless it is FX_ZERO. */
fx_status fx_take_field(fx_strategy *strategy, const char *name, double field, fx_error *err);
/* "name=value", ending with NULL. `words` may be NULL. */
fx_status fx_take_words(fx_strategy *strategy, const char *const *words, fx_error *err);

#endif
