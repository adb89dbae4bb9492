/* Finds the step at which the trellis meets a size. */
#ifndef FX_PIPELINES_CODING_TRELLIS_SEARCH_H
#define FX_PIPELINES_CODING_TRELLIS_SEARCH_H

#include "pipelines/coding/size_target.h"
#include "pipelines/coding/step_search.h"

/* Starts from the plain grid that meets the size, and goes back to it if that was better, as it is
 * for values of a few levels. The contexts must be settled. A trellis comes with its pulls. */
void fx_try_trellis(fx_size_target *target, fx_step_search search);

#endif
