/* The ranges of a round's settings, each as the `min` and `max` of an fx_setting. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_RANGE_H
#define FX_PIPELINES_ROUNDS_COMBINE_RANGE_H

#include <float.h>

#include "pipelines/stage.h"

#define FX_POSITIVE DBL_TRUE_MIN, DBL_MAX
#define FX_UNDER(limit) 0, (limit) * (1 - DBL_EPSILON / 2)

#endif
