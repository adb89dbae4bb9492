/* One model lined up with another, so that the two can be walked side by side. */
#ifndef FX_CORE_MODEL_COUNTERPART_H
#define FX_CORE_MODEL_COUNTERPART_H

#include "core/model/model.h"

/* A model with the names, shapes, dtypes and order of `like`, and the values of `source`, which has
 * its names indexed and must outlive it. One float type is cast to another. A tensor that `source`
 * lacks, or has in another shape or kind, reads as zeros. */
fx_status fx_counterpart_new(fx_model **counterpart, const fx_model *like, const fx_model *source,
                             fx_error *err);

/* True if it shows every tensor of its source, and casts none. */
bool fx_counterpart_is_whole(const fx_model *counterpart);

/* For a tensor of a counterpart: false if it reads as zeros. */
static inline bool fx_counterpart_exists(const fx_tensor *tensor)
{
    return tensor->detail;
}

#endif
