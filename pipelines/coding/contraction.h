/* A residual stays bounded only if every pack takes a share of it away. So a chunk of a difference
 * must end closer than if nothing were sent, and must not leave its bits unused. */
#ifndef FX_PIPELINES_CODING_CONTRACTION_H
#define FX_PIPELINES_CODING_CONTRACTION_H

#include "pipelines/coding/promise.h"

/* As fx_fit_promise, and sees to both. Returns false if memory ran out. */
bool fx_fit_contraction(fx_quantized *q, fx_terms terms, fx_fit *fit, fx_scratch *scratch);

#endif
