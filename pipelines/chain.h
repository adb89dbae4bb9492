/* A pipeline of codecs at work: forward through each stage in turn, backward in reverse. */
#ifndef FX_PIPELINES_CHAIN_H
#define FX_PIPELINES_CHAIN_H

#include "pipelines/recipe.h"

typedef struct fx_chain fx_chain;

/* For writing; appends the recipe's bytes. The pipeline or recipe must outlive the chain, which
 * the caller drops even after a failure. */
fx_status fx_chain_begin(fx_chain **chain, const fx_pipeline *pipeline, const fx_codec_env *env,
                         fx_buf *recipe, fx_error *err);
/* For reading. */
fx_status fx_chain_resume(fx_chain **chain, const fx_recipe *recipe, const fx_codec_env *env,
                          fx_error *err);
/* The state of the last stage's codec. */
const void *fx_chain_last_state(const fx_chain *chain);
/* A chain lasts until each holder has dropped it, from whichever thread. */
fx_chain *fx_chain_hold(fx_chain *chain);
void fx_chain_drop(fx_chain *chain);

/* The most that a chunk of `size` bytes can become. */
static inline size_t fx_chain_bound(size_t size)
{
    return size + (size_t)FX_MAX_STEPS * FX_CODEC_GROWTH;
}

/* The same for a chunk of a difference. */
static inline size_t fx_difference_bound(size_t size)
{
    return fx_chain_bound(size + FX_FACTOR_ROOM * size);
}

/* The caller fills in `coding`, but for `step`, `version`, `state` and `has_values`. */
fx_status fx_chain_forward(const fx_chain *chain, fx_coding coding, fx_span values, fx_room *out,
                           fx_error *err);
fx_status fx_chain_backward(const fx_chain *chain, fx_coding coding, fx_span stored, void *values,
                            fx_error *err);

/* The same without the first stage. Backward replaces `data` with what that stage stored. */
fx_status fx_chain_forward_rest(const fx_chain *chain, fx_coding coding, fx_span data, fx_room *out,
                                fx_error *err);
fx_status fx_chain_backward_rest(const fx_chain *chain, fx_coding coding, fx_span *data,
                                 fx_error *err);

/* True if the first stage would gain from seeing every chunk before it writes any. Show it each as
 * for fx_chain_forward, and then settle. Ready the tensors from `first` on before any is written:
 * `end` is lowered if only some could be. */
bool fx_chain_wants_survey(const fx_chain *chain);
fx_status fx_chain_survey(const fx_chain *chain, fx_coding coding, fx_span values, fx_error *err);
fx_status fx_chain_settle(fx_chain *chain, fx_error *err);
fx_status fx_chain_ready(fx_chain *chain, size_t first, size_t *end, fx_error *err);

/* For bytes that belong to no tensor: through the stage that encrypts, or else as they are. Their
 * `position` is the one after the last tensor's. `out` has room for them; to seal, it has
 * FX_CODEC_GROWTH bytes more. */
fx_status fx_chain_seal(const fx_chain *chain, fx_coding coding, fx_span in, fx_room *out,
                        fx_error *err);
fx_status fx_chain_unseal(const fx_chain *chain, fx_coding coding, fx_span in, fx_room *out,
                          fx_error *err);

#endif
