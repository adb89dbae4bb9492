/* PyTorch's spectral norm divides a weight W by u.Wv, where u and v are stored beside it as its
 * leading singular vectors. No average of those belongs to the average of W, so they are found
 * anew. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_SPECTRAL_H
#define FX_PIPELINES_ROUNDS_COMBINE_SPECTRAL_H

#include "core/model/model.h"

/* Makes such vectors statistics, or opaque where their weight is not to be had. */
void fx_spectral_settle_roles(fx_model *model);

/* `model`, with vectors that fit its weights; or NULL if it has none. `site` is one of those that
 * it was made of. Each such weight is in memory for a while, as doubles. */
fx_status fx_spectral_refit(fx_model **refitted, const fx_model *model, const fx_model *site,
                            fx_error *err);

#endif
